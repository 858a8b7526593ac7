"""Records the commit in each wheel and source archive, for `reconcile --version`."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CommitHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        # Not imported: the package's dependencies are not installed during a build.
        commit = runpy.run_path(f"{self.root}/reconciler/cli/version.py")["source_commit"]()
        if commit and version != "editable":
            record = Path(self._folder.name, "COMMIT")
            record.write_text(f"{commit}\n")
            place = "extra_metadata" if self.target_name == "wheel" else "force_include"
            build_data[place][str(record)] = record.name

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
