"""`foxfleet cluster fetch` with the real Kubernetes client, against a fake exec server."""

import filecmp
import io
import random
import tarfile
import threading
import tracemalloc
from itertools import chain

import pytest

from deploy.cluster.control_plane import write_kubeconfig
from deploy.cluster.exec_server import STATUS, STDERR, STDOUT, SUCCESS, read_frames, start_exec_server
from foxfleet.cluster.archive import write_archive
from foxfleet.cluster.client import NamespaceClient
from foxfleet.cluster.fetch import fetch_run
from foxfleet.cluster.runs import RunClient
from foxfleet_core.errors import FoxfleetError


def create_archive(tmp_path, checkpoint_bytes):
    source = tmp_path / "source"
    source.mkdir()
    (source / "config.yaml").write_text("env: matrix\n")
    (source / "weights").write_bytes(random.Random(0).randbytes(checkpoint_bytes))
    with (tmp_path / "run.tar").open("wb") as file:
        write_archive(source, file)
    return tmp_path / "run.tar"


def fetch_messages(tmp_path, messages):
    """Fetch into `tmp_path`/runs/fetched from a server that sends `messages`."""
    with start_exec_server(messages) as server:
        kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", server.url, "unused", "token")
        try:
            fetch_run(RunClient(NamespaceClient("run", kubeconfig)), tmp_path / "runs/fetched")
        finally:
            assert server.pod_count == 0
    return tmp_path / "runs/fetched"


@pytest.mark.parametrize("seed", range(3))
def test_fetch_is_independent_of_frame_boundaries(tmp_path, seed):
    archive, rng = io.BytesIO(create_archive(tmp_path, 300_000).read_bytes()), random.Random(seed)
    messages = [(STDOUT, b""), (STDERR, b"a warning")]
    while chunk := archive.read(rng.choice([1, 511, 4096, 100_000])):
        messages.append((STDOUT, chunk))
    output_directory = fetch_messages(tmp_path, [*messages, (255, b"\x01"), SUCCESS])
    assert filecmp.dircmp(tmp_path / "source", output_directory, shallow=False).same_files == ["config.yaml", "weights"]


def test_fetch_memory_is_independent_of_run_size(tmp_path):
    def trace_from_first_frame():
        tracemalloc.start()
        yield STDOUT, b""

    with create_archive(tmp_path, 32 * 2**20).open("rb") as archive:
        try:
            output_directory = fetch_messages(
                tmp_path, chain(trace_from_first_frame(), read_frames(archive), [SUCCESS])
            )
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert filecmp.cmp(tmp_path / "source/weights", output_directory / "weights", shallow=False)
    assert 0 < peak_bytes < 4 * 2**20


def test_fetch_shows_progress_on_terminal(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    fetch_messages(tmp_path, [(STDOUT, create_archive(tmp_path, 2**21).read_bytes()), SUCCESS])
    assert "2.0/2.0 MiB" in capsys.readouterr().err


def test_fetch_accepts_archive_without_size_header(tmp_path):
    (tmp_path / "config.yaml").write_text("env: matrix\n")
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w|") as archive:
        archive.add(tmp_path / "config.yaml", "config.yaml")
    output_directory = fetch_messages(tmp_path, [(STDOUT, stream.getvalue()), SUCCESS])
    assert (output_directory / "config.yaml").read_text() == "env: matrix\n"


@pytest.mark.parametrize(
    ("sent_bytes", "last_messages", "expected"),
    [
        (0, [(STDERR, b"error: the run has not started\n"), (STATUS, b'{"status": "Failure"}')], "^the run has not"),
        (50_000, [(STATUS, b'{"status": "Failure", "message": "exit code 137"}')], "exit code 137"),
        (50_000, [], "connection to pod fetch-0 was lost"),
        (None, [], "connection to pod fetch-0 was lost"),
        (50_000, [SUCCESS], "corrupt"),
    ],
)
def test_failed_fetch_reports_cause_and_leaves_no_files(tmp_path, sent_bytes, last_messages, expected):
    content = create_archive(tmp_path, 100_000).read_bytes()[:sent_bytes]
    with pytest.raises(FoxfleetError, match=expected):
        fetch_messages(tmp_path, [(STDOUT, content), *last_messages])
    assert not list((tmp_path / "runs").iterdir())


def test_stalled_fetch_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr("foxfleet.cluster.client.STREAM_TIMEOUT_SECONDS", 0.1)
    released = threading.Event()

    def generate_stalled_messages():
        yield STDOUT, b"partial"
        released.wait(60)

    with pytest.raises(FoxfleetError, match="timed out"):
        fetch_messages(tmp_path, generate_stalled_messages())
    released.set()
