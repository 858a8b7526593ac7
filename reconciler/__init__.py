"""Keeps the Secrets of many Kubernetes clusters equal to a SOPS-encrypted git repo."""

from reconciler import aliases

__version__ = "0.1.0"

aliases.install()
