"""The Python names that docs/architecture.md offers, and those that release 0.1.0 had."""

import pkgutil
import re
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest

from reconciler.aliases import ALIASES
from reconciler.config.load import find_config
from reconciler.engine.cluster_pass import reconcile_cluster
from reconciler.engine.pool import Pool
from tests.definitions.repos import snapshot


def test_every_name_that_the_docs_offer_can_be_imported():
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    section = page.partition("\n## Python names that we offer\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| ?`(reconciler[\w.]*)` ?\|(.*)\|$", section, re.MULTILINE)
    assert len(rows) > 10
    for path, names in rows:
        module = import_module(path)
        offered = re.findall(r"`(\w+)`", names)
        assert [name for name in offered if not hasattr(module, name)] == []
        assert set(getattr(module, "__all__", ())) <= set(offered)
    packages = re.search(r"The modules of (.*?) keep", section, re.DOTALL)[1]
    for package in re.findall(r"`(\w+)`", packages):
        for found in pkgutil.iter_modules(import_module(f"reconciler.{package}").__path__):
            import_module(f"reconciler.{package}.{found.name}")


def test_every_old_import_path_leads_to_the_new_object():
    for path, names in ALIASES.items():
        for old, new in names.items():
            assert getattr(import_module(path), old) is pkgutil.resolve_name(new)


def test_a_program_for_the_first_release_moves_a_secret_between_clusters(project, cluster2):
    from reconciler.engine.neighbours import Neighbours, Standing
    from reconciler.engine.run import Intent, Run
    from reconciler.engine.session import Session
    from reconciler.engine.sources import SourceReader

    from reconciler.definitions.catalog import Library
    from reconciler.engine.fleet import Fleet, listed_members

    class Others(Neighbours):
        def __init__(self):
            super().__init__()
            self.published, self.surveyed = {}, []

        def copy_sources(self, cluster, addresses, run):
            with closing(SourceReader()) as reader:
                return reader.read(addresses=addresses, run=run)

        def publish(self, cluster, standing):
            self.published[cluster] = standing

        def standing_of(self, member, asker, run):
            assert run.intent.apply
            return self.survey(member=member, run=run)

        def survey(self, member, run):
            self.surveyed.append(member.name)
            return super().survey(member, run=run)

    with pytest.raises(TypeError, match="abstract"):
        Neighbours()
    cluster2.create_namespace(project.namespace)
    project.use(one=project.cluster, two=cluster2)
    layers = [{"path": "{cluster}"}]
    project.configure(layers=layers, allow_plaintext=True, prune={"secrets": "delete"})
    settings = find_config(project.config).settings
    fleet = Fleet(members={it.name: it for it in listed_members(settings)})
    library, others = Library(settings), Others()

    def reconcile(name, db_in):
        files = {f"{it}/anchor.yaml": [project.secret("anchor")] for it in fleet.members}
        files[f"{db_in}/db.yaml"] = [project.secret("db", {"key": "value"})]
        session = Session(member=fleet.members[name], settings=settings, may_write=lambda: True)
        with closing(session), closing(Pool()) as pool:
            session.identify()
            others.roll_call.answer(member=session.member, uid=session.uid)
            session.inventory.relist()
            run = Run(library.catalog(snapshot(files)), fleet, intent=Intent(), pool=pool)
            run = replace(run, intent=Intent(apply=True))
            report = reconcile_cluster(session=session, run=run, neighbours=others)
        assert (session.interests, session.contests) == (set(), session.contention)
        assert others.roll_call.twin_of(member=session.member, fleet=fleet, timeout=5) is None
        return {it.id.name: it.action for it in report.secrets}["db"]

    assert reconcile("one", db_in="one") == "create"
    assert reconcile("one", db_in="two") == "held"
    assert reconcile("two", db_in="two") == "create"
    assert reconcile("one", db_in="two") == "delete"
    assert project.cluster.secret(project.namespace, "db") is None
    assert cluster2.data(project.namespace, "db") == {"key": "value"}
    assert others.surveyed == ["two"] * 3  # The last pass also compares the values there.
    assert isinstance(others.published["one"], Standing)
