"""Sends notifications, Kubernetes Events and commit statuses."""
