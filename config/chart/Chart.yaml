apiVersion: v2
name: secret-reconciler
description: Keeps the Secrets of many Kubernetes clusters equal to a SOPS-encrypted git repo.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [gitops, secrets, sops]
