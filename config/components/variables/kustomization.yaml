# For a layer with `follow: flux` whose variables come from a ConfigMap that is not in the repo.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [role.yaml]
