"""Amendments: changes to one key of a SOPS file, written with only its public keys."""
