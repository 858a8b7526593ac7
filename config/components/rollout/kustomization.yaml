# For `rollout`: its state on this cluster, and the health of the workloads on a target.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [role.yaml]
patches:
  - target: {kind: Role|ClusterRole, name: secret-reconciler}
    patch: |
      - op: add
        path: /rules/-
        value:
          apiGroups: [apps]
          resources: [deployments, statefulsets, daemonsets]
          verbs: [list, watch]
