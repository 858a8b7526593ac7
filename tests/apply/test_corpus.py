"""Whatever sops wrote and prints as a valid Secret reaches the cluster as the server reads it."""

import json
from contextlib import closing

from reconciler.formats.yaml import load_documents
from sandbox.client import decode, secret_path
from tests.sops import good_documents, good_files
from tests.sops.oracle import Oracle


def test_good_files_give_the_secrets_that_sops_and_the_server_make_of_them(project, cluster, home):
    # Those with other keys than the one age key are for the tests of decryption.
    cases = [
        case
        for case in good_documents.CASES + good_files.CASES
        if case.file.endswith((".yaml", ".yml", ".json")) and "keys" not in case.options
    ]
    ns, expected = project.namespace, {}
    with closing(Oracle(home)) as oracle:
        for case in cases:
            raw = case.build(oracle)
            project.write_plain(case.file, raw)
            printed = oracle.decrypt(raw, case.file)
            documents = [json.loads(printed)] if ".json" in case.file else load_documents(printed)
            for document in filter(None, documents):
                for item in document.get("items", [document]):
                    if item.get("kind") == "Secret":
                        item["metadata"]["namespace"] = ns
                        stored = cluster.create(secret_path(ns), item, dryRun="All")
                        expected[item["metadata"]["name"]] = decode(stored)
    project.configure(
        keys={"age_files": [oracle.age_file]},
        layers=[{"path": ".", "namespace": ns}],
        allow_plaintext=True,
    )
    # What sops prints of unquoted dates is not what their author wrote.
    assert [it["file"] for it in project.apply().report["problems"]] == ["dates.yaml"]
    del expected["dates"]
    assert {name: decode(it) for name, it in cluster.secrets(ns).items()} == expected
    assert len(expected) > 30
