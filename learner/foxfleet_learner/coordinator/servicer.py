"""The Learner service. gRPC's threads only move messages: all decisions are made on the main thread."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Literal, NamedTuple

import grpc

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.rpc.transport import PROTOCOL, Credentials, validate_address
from foxfleet_learner import metrics
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_proto.v1 import learner_pb2_grpc

Role = Literal["actor", "replay"]


class ProtocolError(Exception):
    """A report that is malformed, or that answers no command."""


class Peer:
    """One open stream from an actor or a shard."""

    def __init__(self, role: Role, hello: pb.Hello) -> None:
        self.role, self.hello = role, hello
        self.outbox: SimpleQueue[pb.ActorCommand | pb.ShardCommand | None] = SimpleQueue()
        self.rejection: tuple[grpc.StatusCode, str] | None = None

    def send(self, command: pb.ActorCommand | pb.ShardCommand) -> None:
        self.outbox.put(command)

    def close_stream(self) -> None:
        self.outbox.put(None)

    def reject(self, status: grpc.StatusCode, reason: str) -> None:
        """End the stream with `status`. Whatever else this peer has sent is ignored."""
        metrics.REJECTED.labels(status.name).inc()
        self.rejection = status, reason
        self.close_stream()


class PeerEvent(NamedTuple):
    peer: Peer
    report: pb.ActorReport | pb.ShardReport | None
    """None when the peer has disconnected. Its first report is its Hello."""


class LearnerServicer(learner_pb2_grpc.LearnerServicer):
    def __init__(self, *, credentials: Credentials | None = None) -> None:
        self._credentials = credentials
        self.events: SimpleQueue[PeerEvent] = SimpleQueue()
        self.status = pb.Status(waiting_for="the learner to start")

    def Act(self, request_iterator: Iterator[pb.ActorReport], context: grpc.ServicerContext) -> Iterator[Any]:
        return self._serve_stream("actor", request_iterator, context)

    def Store(self, request_iterator: Iterator[pb.ShardReport], context: grpc.ServicerContext) -> Iterator[Any]:
        return self._serve_stream("replay", request_iterator, context)

    def GetStatus(self, request: pb.StatusRequest, context: grpc.ServicerContext) -> pb.Status:
        return self.status

    def _serve_stream(
        self, role: Role, reports: Iterator[pb.ActorReport | pb.ShardReport], context: grpc.ServicerContext
    ) -> Iterator[Any]:
        first_report = next(reports, None)
        peer = Peer(role, first_report.hello if first_report else pb.Hello())
        try:
            self._validate_hello(peer)
        except FoxfleetError as error:
            peer.reject(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        else:
            self.events.put(PeerEvent(peer, first_report))
            threading.Thread(target=self._read_reports, args=(peer, reports), daemon=True).start()
        yield from iter(peer.outbox.get, None)
        if peer.rejection:
            context.abort(*peer.rejection)

    def _validate_hello(self, peer: Peer) -> None:
        if peer.hello.protocol != PROTOCOL:
            raise FoxfleetError(
                f"the {peer.role} service uses protocol {peer.hello.protocol} and the learner {PROTOCOL}; "
                "run one version of foxfleet everywhere"
            )
        if peer.role == "replay":  # An address that actors will not use would otherwise fail each of them.
            validate_address(peer.hello.shard.address, self._credentials)

    def _read_reports(self, peer: Peer, reports: Iterator[pb.ActorReport | pb.ShardReport]) -> None:
        with suppress(grpc.RpcError):
            for report in reports:
                self.events.put(PeerEvent(peer, report))
        self.events.put(PeerEvent(peer, None))
        peer.close_stream()
