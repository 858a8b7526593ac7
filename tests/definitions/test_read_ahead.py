"""Reading ahead gives what single reads give, in fewer of them."""

from reconciler.definitions.read_ahead import ReadAhead
from reconciler.model.errors import Unreadable
from reconciler.model.snapshot import Entry, Snapshot

PATHS = [f"app-{number:04d}/secret.yaml" for number in range(1000)]


def reader(content_of):
    batches = []

    def read(paths):
        batches.append(list(paths))
        return [content_of(path) for path in paths]

    return ReadAhead(Snapshot(None, {it: Entry(it) for it in PATHS}, read), PATHS), batches


def test_a_walk_over_many_files_takes_few_reads():
    ahead, batches = reader(str.encode)

    assert [ahead.read([path]) for path in PATHS] == [[path.encode()] for path in PATHS]
    assert len(batches) < 20


def test_a_push_of_a_few_files_reads_no_others():
    ahead, batches = reader(str.encode)

    ahead.read(PATHS[:2])
    ahead.read(PATHS[500:501])

    assert batches == [PATHS[:2], PATHS[500:501]]


def test_a_file_that_failed_while_reading_ahead_is_read_again():
    failures = {PATHS[30]: Unreadable("could not be read")}
    ahead, _ = reader(lambda path: failures.pop(path, None) or path.encode())

    assert [ahead.read([path]) for path in PATHS[:40]] == [[path.encode()] for path in PATHS[:40]]
    assert not failures
