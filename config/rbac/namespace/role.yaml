apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: secret-reconciler
rules:
  # components/preview relies on the order of the first two.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch, create]  # An apply that makes a Secret needs the last two.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # In a Role, this covers only its own namespace, whose labels `namespace-selector` needs.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  # What uses a Secret: for `prune.in_use`, the health of workloads, and `explain`.
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods, serviceaccounts], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: secret-reconciler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: secret-reconciler}
subjects:
  - {kind: ServiceAccount, namespace: secret-reconciler, name: secret-reconciler}
