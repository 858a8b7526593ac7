# The daemon, with no permissions. See docs/reference/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: secret-reconciler
resources: [../account, deployment.yaml, services.yaml]
labels:
  - pairs: {app.kubernetes.io/name: secret-reconciler}
    includeSelectors: true
configMapGenerator:
  - name: secret-reconciler
    files: [reconciler.yaml]
    # The daemon reloads its config, and survives a bad one. A new Pod would not.
    options: {disableNameSuffixHash: true}
