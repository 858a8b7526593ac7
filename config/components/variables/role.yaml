apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: secret-reconciler-variables
  namespace: flux-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-settings]
    verbs: [get, list, watch]  # `--once` gets it; the daemon lists and watches it by name.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: secret-reconciler-variables
  namespace: flux-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: secret-reconciler-variables}
subjects:
  - {kind: ServiceAccount, namespace: secret-reconciler, name: secret-reconciler}
