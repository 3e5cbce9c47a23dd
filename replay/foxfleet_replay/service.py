"""The replay service's main loop."""

import logging
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from foxfleet_core.files import lock_directory, remove_partial_files
from foxfleet_core.memory import retain_freed_memory
from foxfleet_core.monitoring import serve_metrics
from foxfleet_core.rpc.control_stream import open_control_streams
from foxfleet_core.rpc.transport import PROTOCOL, Credentials, Server, open_channel
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_proto.v1 import learner_pb2_grpc, replay_pb2_grpc
from foxfleet_replay import metrics
from foxfleet_replay.record_log import HAS_SHARED_MEMORY, SharedMemoryLog
from foxfleet_replay.servicer import ReplayServicer
from foxfleet_replay.shard import Shard
from foxfleet_replay.snapshot import SNAPSHOT_NAME, CorruptSnapshotError

log = logging.getLogger(__name__)

# Also the most inserts in progress. One beyond that is rejected, and its actor retries it.
_THREAD_COUNT = 128


def serve(
    *,
    learner: str,
    listen: str,
    advertise: str | None,
    directory: Path | None,
    metrics_address: str,
    credentials: Credentials | None,
    stop: threading.Event,
) -> None:
    """Serve a shard until the run finishes or `stop` is set. With a `directory`, its episodes survive a restart."""
    retain_freed_memory()
    with lock_directory(directory, "replay shard"), ThreadPoolExecutor(1) as writer:
        path = directory / SNAPSHOT_NAME if directory else None
        shard = _open_shard(path, shares_memory=learner.startswith("unix:") and HAS_SHARED_MEMORY)
        server = Server("foxfleet.v1.Replay", listen, credentials, threads=_THREAD_COUNT)
        replay_pb2_grpc.add_ReplayServicer_to_server(ReplayServicer(shard), server.grpc)
        hello = build_hello(shard, advertise or server.address, serve_metrics(metrics_address, credentials))
        stub = learner_pb2_grpc.LearnerStub(open_channel(learner, credentials))
        server.start()
        snapshot_task: Future[None] | None = None
        try:
            for stream in open_control_streams(stub.Store, pb.ShardReport(hello=hello), stop):
                for command in stream.receive_commands():
                    match command.WhichOneof("command"):
                        case "attach":
                            shard.attach(command.attach, stream.send_lazily)
                        case "set_capacity":
                            shard.set_capacity(command.set_capacity)
                        case "sample":
                            shard.sample(command.sample)
                        case "fetch":
                            shard.fetch(command.fetch)
                        case "release":
                            shard.release(command.release)
                        case "snapshot":
                            if snapshot_task:  # On a slow disk, requests would otherwise queue without limit.
                                snapshot_task.cancel()
                            snapshot_task = writer.submit(_save_snapshot, shard, path)
                        case "finish":
                            stop.set()
                shard.detach()
        finally:
            # Inserts end first, so that every episode that an actor was told is stored is in the last snapshot.
            server.stop(grace_seconds=5)
            if snapshot_task:
                snapshot_task.cancel()
            writer.submit(_save_snapshot, shard, path).result()


def build_hello(shard: Shard, address: str, metrics_address: str) -> pb.Hello:
    hello = pb.Hello(
        protocol=PROTOCOL, metrics_address=metrics_address, shard=pb.ShardInfo(id=shard.id, address=address)
    )
    if isinstance(shard.record_log, SharedMemoryLog):
        hello.shared_memory.CopyFrom(pb.SharedMemory(process_id=os.getpid(), descriptor=shard.record_log.descriptor))
    return hello


def _open_shard(path: Path | None, *, shares_memory: bool) -> Shard:
    if path is not None:
        remove_partial_files(path.parent)
    if path is not None and path.exists():
        try:
            shard = Shard.restore(path, shares_memory=shares_memory)
        except CorruptSnapshotError as error:
            renamed = path.replace(path.with_suffix(".damaged"))
            log.warning("%s. It is kept as %s, and this shard starts empty", error, renamed.name)
        else:
            log.info("restored %d episodes", len(shard.buffer))
            return shard
    return Shard(shares_memory=shares_memory)


def _save_snapshot(shard: Shard, path: Path | None) -> None:
    if path is None or not shard.writes_snapshots:
        return
    try:
        shard.save_snapshot(path)
    except OSError as error:
        metrics.SNAPSHOT_FAILURES.inc()
        log.error("cannot write %s: %s. The previous snapshot is intact", path, error.strerror)
