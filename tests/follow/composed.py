"""What one followed layer wants of a cluster, with no cluster at hand."""

from reconciler.config.settings import Settings
from reconciler.definitions.catalog import CatalogLoader
from reconciler.definitions.compose import Composer
from reconciler.model.target import Target
from reconciler.model.wanted import Wanted
from reconciler.source.worktree import read_worktree
from tests.follow.repos import URL


def compose(repo, top, tool="flux", **settings):
    layer = {"path": top, "follow": tool, "repo": URL}
    settings = Settings(layers=[layer], keys={"age_files": [str(repo.key)]}, **settings)
    snapshot = read_worktree(repo.folder / "sealed", settings.source)
    catalog, target = CatalogLoader(settings).catalog(snapshot), Target("main")
    catalog.layers_for(target, lambda source: None)  # The cluster has no variables of its own.
    return Composer().compose(catalog, target, None)


def wanted(desired):
    """In the shape of `flux_cli.delivered`."""
    return {
        f"{place.namespace}/{place.name}": {
            "type": each.type or "Opaque",
            "labels": dict(each.labels),
            "annotations": dict(each.annotations),
            "data": {key: value.reveal() for key, value in each.data.items()},
        }
        for place, each in desired.secrets.items()
        if isinstance(each, Wanted)
    }
