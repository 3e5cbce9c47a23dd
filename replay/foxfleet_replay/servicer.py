"""The Replay service: validates what actors send, and stores all of a call or none of it."""

import threading
from collections.abc import Iterator
from typing import NoReturn

import grpc
from grpc import StatusCode

from foxfleet_core.episodes.records import RecordSchema
from foxfleet_core.episodes.validation import InvalidEpisodeError, validate_episodes
from foxfleet_core.rpc.transport import MAX_CALL_BYTES, PROTOCOL
from foxfleet_proto.v1 import replay_pb2, replay_pb2_grpc
from foxfleet_replay import metrics
from foxfleet_replay.shard import Shard
from foxfleet_replay.snapshot import StoredEpisode


class ReplayServicer(replay_pb2_grpc.ReplayServicer):
    """Calls in progress together hold at most `max_bytes`, beyond the one message that each is reading."""

    def __init__(self, shard: Shard, max_bytes: int = MAX_CALL_BYTES) -> None:
        self._shard, self._max_bytes = shard, max_bytes
        self._bytes_by_call: dict[int, int] = {}

    def Insert(
        self, request_iterator: Iterator[replay_pb2.InsertRequest], context: grpc.ServicerContext
    ) -> replay_pb2.InsertReply:
        schema, call_id = self._shard.schema, threading.get_ident()
        if schema is None:
            _reject(context, StatusCode.UNAVAILABLE, "this shard is not attached to a learner yet")
        episodes: list[StoredEpisode] = []
        byte_count, has_more = 0, True
        try:
            for request in request_iterator:
                received = self._parse_request(request, schema, context)
                self._bytes_by_call[call_id] = byte_count = byte_count + sum(len(e.records) for e in received)
                if sum(list(self._bytes_by_call.values())) > self._max_bytes:
                    reason = f"inserts in progress may hold {self._max_bytes} bytes"
                    _reject(context, StatusCode.RESOURCE_EXHAUSTED, reason)
                episodes += received
                if not (has_more := request.has_more):
                    break
            if has_more:
                _reject(context, StatusCode.INVALID_ARGUMENT, "the call ended before its last message")
            return replay_pb2.InsertReply(sequence=self._shard.insert(episodes))
        except grpc.RpcError:  # gRPC itself has ended the call: a message was too large, unreadable or truncated.
            metrics.REJECTED.labels(StatusCode.CANCELLED.name).inc()
            raise
        finally:
            self._bytes_by_call.pop(call_id, None)

    def _parse_request(
        self, request: replay_pb2.InsertRequest, schema: RecordSchema, context: grpc.ServicerContext
    ) -> list[StoredEpisode]:
        for subject, actual, expected in (
            ("protocol", request.protocol, PROTOCOL),
            ("run", request.run_id, self._shard.run_id),
            ("shard", request.shard_id, self._shard.id),
        ):
            if actual != expected:
                _reject(
                    context, StatusCode.FAILED_PRECONDITION, f"meant for {subject} {actual!r:.64}, not {expected!r}"
                )
        episodes = [StoredEpisode(e.actor, e.number, e.terminated, e.outcome, e.records) for e in request.episodes]
        records = [episode.records for episode in episodes]
        try:
            if any(episode.number == 0 or episode.outcome not in (-1, 0, 1) for episode in episodes):
                raise InvalidEpisodeError("number must be positive, and outcome -1, 0 or 1")
            validate_episodes(b"".join(records), list(map(len, records)), schema)
        except InvalidEpisodeError as error:
            _reject(context, StatusCode.INVALID_ARGUMENT, str(error))
        return episodes


def _reject(context: grpc.ServicerContext, status: StatusCode, reason: str) -> NoReturn:
    metrics.REJECTED.labels(status.name).inc()
    context.abort(status, reason)
