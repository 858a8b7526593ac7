apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: secret-reconciler-rollout
  namespace: secret-reconciler
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [secret-reconciler-rollout-prod]  # It ends with the config's `name`.
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]  # RBAC cannot limit this verb to a name.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: secret-reconciler-rollout
  namespace: secret-reconciler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: secret-reconciler-rollout}
subjects:
  - {kind: ServiceAccount, namespace: secret-reconciler, name: secret-reconciler}
