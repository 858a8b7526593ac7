"""Copies the config's schema and the alert rules into the Helm chart, which must hold its own.

Run `python -m sandbox.chart` after changing either.
"""

import json
from pathlib import Path

CONFIG = Path(__file__).resolve().parent.parent / "config"
CHART = CONFIG / "chart"

_FILLED_IN_BY_THE_CHART = ("HighAvailabilitySettings", "RolloutStateSettings")


def generated_files() -> dict[Path, str]:
    return {
        CHART / "values.schema.json": _values_schema(),
        CHART / "files/alerts.yaml": (CONFIG / "monitoring/alerts.yaml").read_text(),
    }


def _values_schema() -> str:
    """Only `$defs` is generated. The rest of the file is edited by hand."""
    values = json.loads((CHART / "values.schema.json").read_text())
    settings = json.loads((CONFIG / "schema.json").read_text())
    settings.pop("$schema", None)
    sections = settings.pop("$defs")
    for name in sections.keys() & _FILLED_IN_BY_THE_CHART:
        del sections[name]["required"]
    return json.dumps(values | {"$defs": {"Settings": settings, **sections}}, indent=2) + "\n"


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
