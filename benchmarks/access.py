"""Off-boarding and audit, on 1,000 Secrets with 2,000 commits."""

import os
import subprocess

import pyrage

from benchmarks.corpus import Corpus
from benchmarks.measure import at_most, faster, medians, run, timed
from benchmarks.product import COMMAND, configure, once, one_cluster
from sandbox.servers import running_clusters

_SECRETS, _COMMITS = 1000, 2000


def off_boarding(folder, rounds):
    leaver = pyrage.x25519.Identity.generate().to_public()
    corpus = Corpus(folder, _SECRETS, other_recipients=[leaver])
    corpus.rotate_each(number % _SECRETS for number in range(_COMMITS - 2))
    rules = f"creation_rules:\n- encrypted_regex: ^(data|stringData)$\n  age: {corpus.recipient}\n"
    corpus.add({corpus.repo / ".sops.yaml": rules})
    os.environ["SOPS_AGE_KEY_FILE"] = str(corpus.key_file)

    def in_repo(*command):
        subprocess.run(command, cwd=corpus.repo, check=True, capture_output=True)

    def sops_loop():
        for file in corpus.files:
            in_repo("sops", "updatekeys", "--yes", file)
            in_repo("sops", "rotate", "--in-place", file)

    with running_clusters("one") as (server,):
        namespace = server.create_namespace()
        config = configure(corpus, one_cluster(server), default_namespace=namespace)
        once(config, f"{_SECRETS} created", "--apply")

        def seconds(command, expected):
            usage = run(COMMAND, command, "--config", config, "--worktree", corpus.repo)
            assert expected in usage.output, usage.output[-2000:]
            return usage.seconds

        def measure():
            previews = sorted(once(config, f"{_SECRETS} unchanged").seconds for _ in range(3))
            took = {"preview": previews[1], "audit": seconds("audit", "5,000 keys")}
            took["rekey"] = seconds("rekey", "1,000 files, and no value")
            in_repo("git", "restore", ".")
            took["sops"] = timed(sops_loop)
            in_repo("git", "restore", ".")
            return took

        took = medians(rounds, measure)
    peer = "`sops updatekeys` and `sops rotate`"
    yield faster("Rekey of 1,000 with 2,000 commits", took["rekey"], peer, took["sops"], 5)
    yield at_most("Audit of the same", took["audit"], "a preview", took["preview"], 10)
