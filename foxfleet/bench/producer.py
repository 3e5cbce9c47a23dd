"""A fake actor, which answers each rollout job with pregenerated episodes."""

import itertools
import multiprocessing
import signal
import threading

from foxfleet.bench.synthetic import Shape, generate_episodes
from foxfleet_actor.replay_client import ReplayClient
from foxfleet_actor.rollout_collector import CompletedEpisode
from foxfleet_core.config.schema import Config
from foxfleet_core.exploration import build_run_schema
from foxfleet_core.rpc.control_stream import ControlStream, open_control_streams
from foxfleet_core.rpc.transport import PROTOCOL, open_channel
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_proto.v1 import learner_pb2_grpc


def run_producer(learner_address: str, shape: Shape) -> None:
    """Serve the learner at `learner_address` with episodes of `shape`, until the parent process kills it or exits."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    stop = threading.Event()
    threading.Thread(target=_stop_with_parent, args=(stop,), daemon=True).start()
    stub = learner_pb2_grpc.LearnerStub(open_channel(learner_address, None))
    for stream in open_control_streams(stub.Act, pb.ActorReport(hello=pb.Hello(protocol=PROTOCOL)), stop):
        _serve_stream(stream, shape)


def _stop_with_parent(stop: threading.Event) -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        stop.set()


def _serve_stream(stream: ControlStream[pb.ActorReport, pb.ActorCommand], shape: Shape) -> None:
    commands = stream.receive_commands()
    if (first_command := next(commands, None)) is None:
        return
    run = first_command.initialize.run
    config, client = Config.model_validate_json(run.config), ReplayClient(run.id, None)
    record_bytes = build_run_schema(shape.spec, config).dtype.itemsize
    episodes = itertools.cycle(CompletedEpisode(e.records, True, 0) for e in generate_episodes(shape, config))
    stream.send(pb.ActorReport(spec=shape.spec.model_dump_json()))
    for command in commands:
        if command.HasField("evaluate"):
            results = [pb.EpisodeResult(steps=1)] * command.evaluate.episode_count
            stream.send(pb.ActorReport(evaluate_result=pb.EvaluateResult(results=results)))
        job, remaining_steps = [], command.collect.steps
        while remaining_steps > 0:
            job.append(next(episodes))
            remaining_steps -= len(job[-1].records) // record_bytes - 1
        if job:
            sequence = client.insert(job, command.collect.shard)
            stream.send(pb.ActorReport(collect_result=pb.CollectResult(sequence=sequence)))
