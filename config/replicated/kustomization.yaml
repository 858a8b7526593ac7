# Three daemons that share the clusters through Leases. See docs/reference/replicas.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../cluster-wide, leases.yaml, disruption-budget.yaml]
patches:
  - path: deployment.yaml
configMapGenerator:
  - name: secret-reconciler
    namespace: secret-reconciler
    behavior: replace
    files: [reconciler.yaml]
