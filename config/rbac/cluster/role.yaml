apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: secret-reconciler
rules:
  # components/preview relies on the order of the first two.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch, create]  # An apply that makes a Secret needs the last two.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  # Its UID tells whether two targets are one cluster.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  # What uses a Secret: for `prune.in_use`, the health of workloads, and `explain`.
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods, serviceaccounts], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: secret-reconciler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: secret-reconciler}
subjects:
  - {kind: ServiceAccount, namespace: secret-reconciler, name: secret-reconciler}
