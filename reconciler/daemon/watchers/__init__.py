"""Watches git, the config files and cluster discovery for changes."""
