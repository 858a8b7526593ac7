"""`make sandbox`: real clusters for the guides and the example repo, until Ctrl-C."""

import argparse
import signal
import sys
from contextlib import suppress
from pathlib import Path
from shlex import quote

from sandbox.guides import write_guides_script
from sandbox.kubelet import Kubelet
from sandbox.process import Port
from sandbox.story import Story, interrupt_on_stop, running_story
from sandbox.tools import SandboxError

_INVITATION = """
Three real API servers are running. To follow the README or a guide, run this in another bash:

source {guides}

Or try the example repo, which calls two of them cluster1 and cluster2:

  cd {repo}
  export PATH={programs}:"$PATH"
{exports}

  # On cluster1, someone has made cert-manager-cloudflare by hand, with a stray `token` key.
  kubectl --context cluster1 -n cert-manager describe secret cert-manager-cloudflare

  # Preview, then apply.
  reconcile --once
  reconcile --once --apply

  # Change a value, or drop a key.
  sops edit cluster1/secrets.yaml
  git commit -am "Rotate the token" && git push && reconcile --once

  # Also remove the keys that git never had.
  sed -i 's/keys: owned/keys: unknown/' reconciler.yaml
  reconcile --once --apply

  # Ask why a Secret is as it is.
  reconcile explain app/database

  # Run the daemon. It follows each push, and has a page at {status}
  reconcile --apply &
  reconcile status --url {status} --wait $(git rev-parse HEAD)

  # It repairs what is done by hand.
  kubectl --context cluster2 -n app delete secret database --wait=false
  kubectl --context cluster2 -n app wait --for=create secret/database
  kill $!

To try a folder of your own, unset RECONCILE_CONFIG and point SOPS_AGE_KEY_FILE at your key.
Ctrl-C stops the clusters and removes that folder."""


def _invitation(story: Story, guides: Path) -> str:
    exports = [f"  export {name}={quote(value)}" for name, value in story.variables.items()]
    return _INVITATION.format(
        guides=quote(str(guides)),
        repo=quote(str(story.repo)),
        programs=quote(story.programs),
        exports="\n".join(exports),
        status=story.status_url,
    )


def main() -> None:
    argparse.ArgumentParser(prog="python -m sandbox", description=__doc__).parse_args()
    interrupt_on_stop()
    print("Starting three API servers...", file=sys.stderr)
    try:
        with (
            suppress(KeyboardInterrupt),
            running_story(Path.cwd(), "cluster3", workloads=True) as story,
            Kubelet(story.cluster1),
            Port() as status,
        ):
            clusters = {"dev": story.others[0], "staging": story.cluster1, "prod": story.cluster2}
            guides = write_guides_script(story.repo.parent, clusters, status.address)
            print(_invitation(story, guides), flush=True)
            while True:
                signal.pause()
    except SandboxError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
