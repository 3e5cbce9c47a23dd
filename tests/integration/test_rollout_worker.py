"""A rollout worker against a real shard."""

import threading
from contextlib import closing
from itertools import pairwise

from foxfleet.bench.shard_harness import RUN_ID, start_shard_harness
from foxfleet_actor.rollout_worker import RolloutWorker
from foxfleet_core.config.loading import resolve_config
from foxfleet_proto.v1 import learner_pb2 as pb


def test_larger_num_envs_applies_after_episodes_in_progress_end():
    # Every episode of the matrix game has one step, so a batched step completes one episode in each env.
    config = resolve_config({"env": "matrix", "actor": {"games": 2}})
    initialize = pb.InitializeCommand(run=pb.RunInfo(id=RUN_ID, config=config.model_dump_json()))
    with (
        closing(RolloutWorker(initialize, None, threading.Event())) as worker,
        start_shard_harness(config, worker.spec) as harness,
    ):

        def collect(num_envs):
            command = pb.CollectCommand(steps=1, epsilon=1, shard=harness.hello.shard, num_envs=num_envs)
            return worker.collect(command).sequence

        sequences = [collect(num_envs) for num_envs in (2, 8, 8, 4)]
    assert [later - earlier for earlier, later in pairwise(sequences)] == [2 + 2, 8, 8]
