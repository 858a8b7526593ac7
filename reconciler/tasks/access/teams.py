"""What `rekey` may do with the files of a team, who can push anything into their folder."""

from pathlib import Path

from reconciler import sops
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.files import join
from reconciler.definitions.team_folders import scope_at
from reconciler.model.errors import Unreadable
from reconciler.model.scope import EVERYWHERE
from reconciler.sops import external, rules, wrapping
from reconciler.sops.metadata import Lock, WrappedKey
from reconciler.sops.process import Failed
from reconciler.sops.wording import shown
from reconciler.tasks import coverage


class Teams:
    def __init__(self, catalog: Catalog, top: Path) -> None:
        self._catalog, self._top = catalog, top
        self._folders: list[tuple[Path, coverage.Folder]] = []
        self._shared: set[str] = set()  # The files of the layers that are no team's.
        for it in coverage.every_layer(catalog):
            if it.entry.keys or it.entry.namespaces:
                self._folders.append((top / join(catalog.snapshot.root, it.layer.path), it))
            else:
                self._shared |= it.layer.contents.reached
        self._folders.sort(key=lambda it: len(it[0].parts), reverse=True)

    def decryptor_for(self, path: str) -> sops.Decryptor:
        """A team's file is opened with its keys alone: it may be a copy of another team's."""
        team = self._team_of(self._top / path)
        reaching = (it for _, it in self._folders if path in it.layer.contents.reached)
        owner = team or (None if path in self._shared else next(reaching, None))
        return (self._catalog.files_of(owner.entry) if owner else self._catalog.files).decryptor

    def keys_for(self, path: str) -> Lock:
        """The keys that `.sops.yaml` gives a file. A team's own may not name any key service."""
        config, rule = rules.find(self._top / path)
        if not (team := self._team_of(config)):
            return rule.keys
        allowed = (team.entry.keys or self._catalog.settings.keys).external

        def permitted(key: WrappedKey) -> WrappedKey:
            try:
                return external.permit(key, allowed) if wrapping.needs_sops(key) else key
            except Failed as failure:
                raise Unreadable(
                    f"its team's {rules.FILE_NAME} names {key.kind} {shown(key.id)}, which is "
                    f"{failure}; list it in the config if you trust it"
                ) from None

        groups = tuple(tuple(map(permitted, group)) for group in rule.keys.groups)
        return rule.keys._replace(groups=groups)

    def _team_of(self, file: Path) -> coverage.Folder | None:
        """The team whose layer a file is in, or beside, as a kustomize base is."""
        if inside := [it for folder, it in self._folders if file.is_relative_to(folder)]:
            return inside[0]
        root, layers = self._catalog.snapshot.root, self._catalog.settings.layers
        near = [
            it
            for _, it in self._folders
            if file.is_relative_to(self._top / root / it.layer.path.partition("/")[0])
        ]
        scope = (
            scope_at(file.relative_to(self._top).as_posix(), root, layers) if near else EVERYWHERE
        )
        return next((it for it in near if it.entry.scope == scope != EVERYWHERE), None)
