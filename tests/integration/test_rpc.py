"""What the services accept, and from whom."""

import threading

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from foxfleet_actor.replay_client import ReplayClient
from foxfleet_actor.rollout_collector import CompletedEpisode
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.exploration import build_run_schema
from foxfleet_core.monitoring import serve_metrics
from foxfleet_core.rpc.certificates import create_credentials
from foxfleet_core.rpc.control_stream import ControlStream, open_control_streams
from foxfleet_core.rpc.transport import MAX_MESSAGE_BYTES, PROTOCOL, Credentials, Server, open_channel, validate_address
from foxfleet_learner.coordinator.servicer import LearnerServicer
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_proto.v1 import learner_pb2_grpc, replay_pb2, replay_pb2_grpc
from foxfleet_replay import metrics
from foxfleet_replay.servicer import ReplayServicer
from foxfleet_replay.shard import Shard
from support.factories import SMALL, build_small_config, generate_episodes, generate_records, make_spec
from support.processes import format_set_options, read_summary, run_foxfleet, start_foxfleet, wait_until

SPEC, CONFIG = make_spec(), build_small_config()
Status = grpc.StatusCode


def serve_shard(shard, address, credentials=None):
    server = Server("foxfleet.v1.Replay", address, credentials, threads=4)
    replay_pb2_grpc.add_ReplayServicer_to_server(ReplayServicer(shard), server.grpc)
    server.start()
    return server


@pytest.fixture
def shard():
    shard = Shard()
    shard.attach(pb.AttachCommand(run_id="run", record_schema=build_run_schema(SPEC, CONFIG).model_dump_json()), list)
    return shard


def build_request(shard, episodes=None, **changes):
    fields = {"protocol": PROTOCOL, "run_id": "run", "shard_id": shard.id} | changes
    return replay_pb2.InsertRequest(episodes=episodes or generate_episodes(SPEC, CONFIG, [3, 4]), **fields)


def generate_nan_episodes():
    records = generate_records(SPEC, CONFIG, 3, np.random.default_rng(0))
    records["reward"][1] = np.nan
    return [replay_pb2.Episode(actor=2, number=1, records=records.tobytes())]


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"protocol": PROTOCOL + 1}, Status.FAILED_PRECONDITION),
        ({"run_id": "another"}, Status.FAILED_PRECONDITION),
        ({"shard_id": "another"}, Status.FAILED_PRECONDITION),
        ({"episodes": generate_nan_episodes()}, Status.INVALID_ARGUMENT),
        ({"episodes": generate_episodes(make_spec(agents=4), CONFIG, [3])}, Status.INVALID_ARGUMENT),
    ],
)
def test_invalid_insert_is_rejected_whole_and_counted(shard, changes, status):
    server, counter = serve_shard(shard, "127.0.0.1:0"), metrics.REJECTED.labels(status.name)
    before = counter._value.get()
    with open_channel(server.address, None) as channel, pytest.raises(grpc.RpcError) as rejection:
        replay_pb2_grpc.ReplayStub(channel).Insert(
            iter([build_request(shard, has_more=True), build_request(shard, **changes)])
        )
    server.stop(0)
    assert rejection.value.code() == status and counter._value.get() == before + 1
    assert not shard.buffer


def test_unparsable_oversized_and_over_budget_inserts_are_rejected(shard):
    server = Server("foxfleet.v1.Replay", "127.0.0.1:0", None, threads=4)
    replay_pb2_grpc.add_ReplayServicer_to_server(ReplayServicer(shard, max_bytes=2500), server.grpc)
    server.start()
    valid = build_request(shard).SerializeToString()
    first, oversized = build_request(shard, has_more=True).SerializeToString(), bytes(MAX_MESSAGE_BYTES + 1)
    cases = [([valid[:-7]], Status.INTERNAL), ([first], Status.INVALID_ARGUMENT)]
    cases += [([oversized], Status.RESOURCE_EXHAUSTED), ([first, oversized], Status.RESOURCE_EXHAUSTED)]
    with open_channel(server.address, None) as channel:
        insert = channel.stream_unary("/foxfleet.v1.Replay/Insert")
        for messages, status in [*cases, ([first] * 3, Status.RESOURCE_EXHAUSTED)]:
            before = count_rejections()
            with pytest.raises(grpc.RpcError) as rejection:
                insert(iter(messages))
            assert rejection.value.code() == status
            wait_until(lambda before=before: count_rejections() == before + 1, seconds=20)
            assert not shard.buffer
        insert(iter([valid]))
    server.stop(0)
    assert len(shard.buffer) == 2, "a rejected call releases its bytes"


def count_rejections():
    return sum(metrics.REJECTED.labels(status.name)._value.get() for status in Status)


@pytest.mark.slow
def test_malformed_report_closes_its_stream_and_run_continues(tmp_path):
    address = f"unix:{tmp_path}/s"
    hello = pb.Hello(protocol=PROTOCOL, shard=pb.ShardInfo(id="unknown", address=f"unix:{tmp_path}/unused"))
    with (
        start_foxfleet(
            "learner",
            "--out",
            tmp_path / "run",
            "--listen",
            address,
            *format_set_options(f"{SMALL} env=matrix steps=500"),
        ) as learner,
        start_foxfleet("actor", "--learner", address),
        open_channel(address, None) as channel,
    ):
        wait_until(lambda: list(tmp_path.glob("run/checkpoints/*")))
        stub = learner_pb2_grpc.LearnerStub(channel)
        inserted = pb.InsertedEpisodes(index=b"short")
        for method, report, status in [
            (stub.Act, pb.ActorReport(collect_result=pb.CollectResult()), Status.INVALID_ARGUMENT),
            (
                stub.Act,
                pb.ActorReport(evaluate_result=pb.EvaluateResult(results=[pb.EpisodeResult()])),
                Status.INVALID_ARGUMENT,
            ),
            (stub.Act, pb.ActorReport(spec="{"), Status.INVALID_ARGUMENT),
            (stub.Act, pb.ActorReport(hello=hello), Status.INVALID_ARGUMENT),
            (stub.Act, pb.ActorReport(spec=SPEC.model_dump_json()), Status.FAILED_PRECONDITION),
            (stub.Store, pb.ShardReport(inserted=inserted), Status.INVALID_ARGUMENT),
        ]:
            stream = ControlStream(method, type(report)(hello=hello), threading.Event())
            stream.send(report)
            list(stream.receive_commands())
            stream.close()
            assert stream.error.code() == status
        for advertised in ("no-port", "0.0.0.0:7601"):
            rejected = run_foxfleet("replay", "--learner", address, "--advertise", advertised, status=2)
            assert "the learner rejected this service" in rejected.stderr and advertised in rejected.stderr
        assert stub.GetStatus(pb.StatusRequest()).env_steps == 0
        with start_foxfleet("replay", "--learner", address):
            assert learner.wait() == 0


def test_episodes_whose_reply_was_lost_are_stored_once(shard, monkeypatch):
    server, client = serve_shard(shard, "127.0.0.1:0"), ReplayClient("run", None)
    target = pb.ShardInfo(id=shard.id, address=server.address)
    episodes = [CompletedEpisode(episode.records, True, 0) for episode in generate_episodes(SPEC, CONFIG, [1, 2, 3])]
    insert = shard.insert
    with monkeypatch.context() as patch:
        patch.setattr(shard, "insert", lambda episodes: insert(episodes) / 0)
        assert client.insert(episodes[:2], target) == 0 and not client.retry_pending(target)
    assert client.insert(episodes[2:], target) == 3
    server.stop(0)
    stored = [shard.record_log.read(*entry) for entry in shard.buffer.index[["offset", "size"]].tolist()]
    assert stored == [episode.records for episode in episodes]


def test_other_protocol_version_is_rejected():
    server = Server("foxfleet.v1.Learner", "127.0.0.1:0", None, threads=4)
    learner_pb2_grpc.add_LearnerServicer_to_server(LearnerServicer(), server.grpc)
    server.start()
    stub = learner_pb2_grpc.LearnerStub(open_channel(server.address, None))
    with pytest.raises(FoxfleetError, match="uses protocol 99"):
        for stream in open_control_streams(stub.Act, pb.ActorReport(hello=pb.Hello(protocol=99)), threading.Event()):
            list(stream.receive_commands())
    server.stop(0)


@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "learner:1", "localhost.example:1"])
def test_non_loopback_address_needs_credentials(address):
    with pytest.raises(FoxfleetError, match="needs --credentials"):
        validate_address(address, None)


def test_servers_reject_non_loopback_address_without_credentials():
    for listen in (lambda: Server("any", "0.0.0.0:0", None, threads=1), lambda: serve_metrics("0.0.0.0:0", None)):
        with pytest.raises(FoxfleetError, match="needs --credentials"):
            listen()


def test_server_accepts_only_its_own_credentials(shard, tmp_path):
    for name in ("trusted", "untrusted"):
        create_credentials(tmp_path / name)
    trusted, untrusted = Credentials(tmp_path / "trusted"), Credentials(tmp_path / "untrusted")
    untrusted.authority.write_bytes(
        trusted.authority.read_bytes()
    )  # The client trusts the server, so the server rejects it.
    server = serve_shard(shard, "127.0.0.1:0", trusted)
    for credentials in (None, untrusted):
        with open_channel(server.address, credentials) as channel, pytest.raises(grpc.RpcError):
            replay_pb2_grpc.ReplayStub(channel).Insert(iter([build_request(shard)]))
    assert not shard.buffer
    with open_channel(server.address, trusted) as channel:
        assert replay_pb2_grpc.ReplayStub(channel).Insert(iter([build_request(shard)])).sequence == 2
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service="foxfleet.v1.Replay"))
    server.stop(0)
    assert health.status == health_pb2.HealthCheckResponse.SERVING


@pytest.mark.slow
def test_services_need_only_an_address_and_a_credential(tmp_path):
    create_credentials(tmp_path / "keys")
    common = ["--credentials", tmp_path / "keys"]
    config = format_set_options(f"{SMALL} env=matrix steps=500")
    with start_foxfleet("learner", "--out", tmp_path / "run", "--listen=127.0.0.1:0", *config, *common) as learner:
        address = wait_until(lambda: learner.stdout.readline().partition("listening on ")[2].strip())
        with (
            start_foxfleet("replay", "--learner", address, *common) as replay,
            start_foxfleet("actor", "--learner", address, *common) as actor,
        ):
            assert [service.wait() for service in (learner, replay, actor)] == [0, 0, 0]
    assert read_summary(tmp_path / "run")["env_steps"] >= 500
