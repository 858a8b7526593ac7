"""Follows Flux's and Argo CD's own objects to the Secrets that they deliver."""
