"""A client for the learner's GetStatus call."""

import grpc

from foxfleet_core.rpc.transport import Credentials, open_channel
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_proto.v1 import learner_pb2_grpc


class StatusClient:
    def __init__(self, address: str, credentials: Credentials | None) -> None:
        self._channel = open_channel(address, credentials)
        self._stub = learner_pb2_grpc.LearnerStub(self._channel)

    def get_status(self, timeout: float = 1) -> pb.Status | None:
        """Return the status, or None if the learner does not answer within `timeout` seconds."""
        try:
            return self._stub.GetStatus(pb.StatusRequest(), timeout=timeout)
        except grpc.RpcError:
            return None

    def close(self) -> None:
        self._channel.close()
