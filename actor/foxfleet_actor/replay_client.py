"""Inserting completed episodes into the shards."""

import logging
import secrets
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import grpc

from foxfleet_actor import metrics
from foxfleet_actor.rollout_collector import CompletedEpisode
from foxfleet_core.episodes.records import chunk_episodes
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.rpc.transport import MAX_MESSAGE_BYTES, PROTOCOL, Credentials, open_channel
from foxfleet_proto.v1 import replay_pb2, replay_pb2_grpc
from foxfleet_proto.v1.learner_pb2 import ShardInfo

log = logging.getLogger(__name__)

_INSERT_TIMEOUT, _SHUTDOWN_TIMEOUT = 30, 3
_MAX_PENDING_BYTES = 256 * 2**20
_TARGET_CALL_BYTES = MAX_MESSAGE_BYTES // 8


class _PendingRequest(NamedTuple):
    request: replay_pb2.InsertRequest
    byte_count: int


class ReplayClient:
    """Sends each episode to one shard only, however often, so that the shard can detect a duplicate.

    After a failure it is unknown whether the shard stored the episodes. They stay pending until a job names it again.
    """

    def __init__(self, run_id: str, credentials: Credentials | None) -> None:
        self._run_id, self._credentials = run_id, credentials
        self._actor_id, self._episode_count = secrets.randbits(64), 0
        self._pending: deque[_PendingRequest] = deque()
        self._channels: dict[str, grpc.Channel] = {}
        self._stubs: dict[str, replay_pb2_grpc.ReplayStub] = {}
        self._shards: dict[str, ShardInfo] = {}

    def insert(self, episodes: Sequence[CompletedEpisode], shard: ShardInfo) -> int:
        """Return the newest sequence number of `shard`, or 0 if it is unreachable."""
        sizes = [len(episode.records) for episode in episodes]
        for chunk in chunk_episodes(sizes):
            request = replay_pb2.InsertRequest(protocol=PROTOCOL, run_id=self._run_id, shard_id=shard.id)
            for episode in episodes[chunk]:
                self._episode_count += 1
                request.episodes.add(actor=self._actor_id, number=self._episode_count, **episode._asdict())
            self._pending.append(_PendingRequest(request, sum(sizes[chunk])))
        return self._flush(shard)

    def retry_pending(self, shard: ShardInfo) -> bool:
        """Send what is pending for `shard`, and return whether nothing remains."""
        self._flush(shard)
        return not self._select_requests(shard.id)

    def flush_on_shutdown(self) -> None:
        """Wait briefly for each shard that has pending episodes."""
        for shard_id in {request.shard_id for request, _ in self._pending}:
            self._flush(self._shards[shard_id], timeout=_SHUTDOWN_TIMEOUT, wait_for_ready=True)
        if self._pending:
            log.warning("%d episodes could not be delivered", sum(len(r.episodes) for r, _ in self._pending))

    def _flush(self, shard: ShardInfo, *, timeout: float = _INSERT_TIMEOUT, wait_for_ready: bool = False) -> int:
        sequence = 0
        self._shards[shard.id] = ShardInfo(id=shard.id, address=shard.address)
        try:
            while requests := self._select_requests(shard.id):
                for request in requests:
                    request.has_more = request is not requests[-1]
                insert = self._get_stub(shard.address).Insert
                sequence = insert(iter(requests), timeout=timeout, wait_for_ready=wait_for_ready).sequence
                sent_ids = {id(request) for request in requests}
                self._pending = deque(pending for pending in self._pending if id(pending.request) not in sent_ids)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                raise FoxfleetError(f"the environment produced an invalid episode ({error.details()})") from None
            log.warning("cannot insert at %s: %s", shard.address, error.details())
            metrics.FAILED_INSERTS.inc()
            # A new channel resolves the name again and does not wait out a reconnection delay.
            self._channels.pop(shard.address).close()
            while sum(pending.byte_count for pending in self._pending) > _MAX_PENDING_BYTES:
                metrics.DROPPED.inc(len(self._pending.popleft().request.episodes))
        return sequence

    def _select_requests(self, shard_id: str) -> list[replay_pb2.InsertRequest]:
        """Return the oldest pending requests for `shard_id` that make up one call."""
        requests, total_bytes = [], 0
        for request, byte_count in self._pending:
            if request.shard_id == shard_id and total_bytes < _TARGET_CALL_BYTES:
                requests.append(request)
                total_bytes += byte_count
        return requests

    def _get_stub(self, address: str) -> replay_pb2_grpc.ReplayStub:
        if address not in self._channels:
            self._channels[address] = open_channel(address, self._credentials)
            self._stubs[address] = replay_pb2_grpc.ReplayStub(self._channels[address])
        return self._stubs[address]
