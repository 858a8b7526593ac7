"""Reads a git repo or a working tree into a snapshot of files."""
