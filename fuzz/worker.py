"""Fuzzes one target: `python -m fuzz.worker TARGET SEALED_FOLDER LIBFUZZER_ARGUMENTS...`."""

import sys
import zlib
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["reconciler"]):
    from fuzz.mutate import reshaped
    from fuzz.speed import check_speed
    from fuzz.targets import targets


def mutate(raw, most, seed):
    random = Random(seed)
    return reshaped(raw, random)[:most] if random.random() < 0.5 else atheris.Mutate(raw, most)


def run(raw):
    target(raw)
    if zlib.crc32(raw) % 64 == 0:  # It costs as much as many ordinary inputs.
        check_speed(target, raw)


if __name__ == "__main__":
    program, name, folder, *arguments = sys.argv
    target = targets({it.name: it.read_bytes() for it in Path(folder).iterdir()})[name]
    atheris.Setup([program, *arguments], run, custom_mutator=mutate)
    atheris.Fuzz()
