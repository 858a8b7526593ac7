"""Bounds on input. Each is far above what real repos hold; docs/reference/limits.md states them."""

MIB = 1024 * 1024

FILE_BYTES = 16 * MIB
FILES = 200_000
PATH_CHARACTERS = 4_096
AGE_KEY_CHARACTERS = 8_192  # The age library parses a header in quadratic time.
YAML_DEPTH = 100
YAML_NODES = 1_000_000  # In one file, after its aliases are expanded.
KUSTOMIZATION_DEPTH = 50
KUSTOMIZATION_STEPS = 100_000  # Kustomizations and files visited for one layer, repeats counted.
OBJECTS = 5_000  # Of Flux or Argo CD, in one followed layer.
OBJECT_DEPTH = 50
TREE_STEPS = 1_000_000  # As KUSTOMIZATION_STEPS, for all objects of one followed layer.
DERIVED_DEPTH = 20  # Values that substitute-from passes through.
DERIVED_BYTES = 256 * MIB  # Of the distinct values that it makes for one cluster.
FAN_OUT = 10_000  # Namespaces that one definition is copied to on one cluster.
GLOB_CHARACTERS = 1_024  # Compiling a longer one can take quadratic time.

# The API server's own.
SECRET_BYTES = MIB
ANNOTATION_BYTES = 256 * 1024
