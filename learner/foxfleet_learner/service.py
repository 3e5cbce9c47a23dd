"""The learner service: it builds the parts of a run and connects them."""

import logging
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from joblib import cpu_count

from foxfleet_core.config.schema import Config
from foxfleet_core.episodes.behavior import add_behavior_fields
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.exploration import build_run_schema
from foxfleet_core.files import lock_directory, remove_partial_files
from foxfleet_core.monitoring import serve_metrics
from foxfleet_core.rpc.transport import Credentials, Server
from foxfleet_core.run_directory import RunDirectory, validate_resumable_config
from foxfleet_core.spec import EnvSpec
from foxfleet_learner import metrics
from foxfleet_learner.algorithms.base import Algorithm
from foxfleet_learner.algorithms.factory import build_algorithm, is_on_policy
from foxfleet_learner.algorithms.self_check import select_verified_context
from foxfleet_learner.coordinator.event_loop import POLL_SECONDS, Coordinator
from foxfleet_learner.coordinator.on_policy_loop import OnPolicyLoop
from foxfleet_learner.coordinator.run_recorder import RunRecorder
from foxfleet_learner.coordinator.servicer import LearnerServicer
from foxfleet_learner.coordinator.training_loop import TrainingLoop
from foxfleet_learner.data.batch_size import BatchSize
from foxfleet_learner.data.episode_cache import EpisodeCache, choose_cache_bytes
from foxfleet_learner.data.on_policy_batch_source import OnPolicyBatchSource
from foxfleet_learner.data.replay_batch_source import ReplayBatchSource
from foxfleet_learner.data.sharded_replay_client import ShardedReplayClient
from foxfleet_learner.failures import get_failure_state, translate_write_errors
from foxfleet_learner.kernels.compute_context import ComputeContext, create_compute_context
from foxfleet_learner.limits import validate_memory_budget, validate_step_budget
from foxfleet_learner.storage.checkpoint import Checkpoint, Progress
from foxfleet_learner.storage.checkpoint_file import read_latest_checkpoint
from foxfleet_learner.storage.checkpoint_writer import CheckpointWriter
from foxfleet_learner.storage.initial_weights import load_initial_weights
from foxfleet_proto.v1 import learner_pb2 as pb
from foxfleet_proto.v1 import learner_pb2_grpc

log = logging.getLogger(__name__)

MAX_PEERS = 2048
MAX_THREADS = 4

AlgorithmFactory = Callable[[EnvSpec, Config, ComputeContext], Algorithm]


def serve(
    config: Config,
    directory: RunDirectory,
    *,
    listen: str,
    metrics_address: str,
    credentials: Credentials | None,
    spare_cores: int = 0,
    stay: bool = False,
    stop: threading.Event,
    build_algorithm: AlgorithmFactory = build_algorithm,
) -> None:
    """Train until the run finishes or `stop` is set, resuming from the checkpoint in `directory` if there is one.

    With `stay`, a run that finishes or fails only reports so until `stop` is set, and its peers are left idle.
    A pod whose process exits is restarted, so there the end of a run must not be the end of its processes.
    """
    threads = config.learner.threads or min(MAX_THREADS, max(1, cpu_count() - spare_cores))
    context = create_compute_context(
        config.learner, threads=threads, gru_units=config.agent.hidden, deterministic=config.deterministic
    )
    with lock_directory(directory.path, "learner"), ThreadPoolExecutor(1) as executor:
        checkpoint = _read_resumable_checkpoint(config, directory)
        final_status = _get_status_if_finished(config.steps, checkpoint)
        if final_status is not None:
            log.info("the run in %s has already finished", directory.path)
            if not stay:
                return
        servicer = LearnerServicer(credentials=credentials)
        server = Server("foxfleet.v1.Learner", listen, credentials, threads=MAX_PEERS)
        learner_pb2_grpc.add_LearnerServicer_to_server(servicer, server.grpc)
        metrics.HEARTBEAT.set_to_current_time()
        metrics_address = serve_metrics(metrics_address, credentials)
        server.start()
        log.info("listening on %s", server.address)
        try:
            if final_status is None:
                run_info = pb.RunInfo(
                    id=checkpoint.run_id if checkpoint else uuid.uuid4().hex,
                    config=config.model_dump_json(),
                    reserved_words=checkpoint.reserved_words if checkpoint else 0,
                    is_on_policy=is_on_policy(config),
                )
                # The check compiles and loads the GPU's kernels while the actors create their envs.
                verified_context = executor.submit(select_verified_context, config, context)
                progress = checkpoint.progress if checkpoint else Progress()
                build_loop = partial(
                    _build_training_loop,
                    config=config,
                    directory=directory,
                    run_info=run_info,
                    progress=progress,
                    checkpoint=checkpoint,
                    context_future=verified_context,
                    build_algorithm=build_algorithm,
                    is_local=listen.startswith("unix:"),
                )
                coordinator = Coordinator(
                    config, run_info, progress, directory, servicer, build_loop, metrics_address=metrics_address
                )
                final_status = _run_coordinator(coordinator, directory, checkpoint, stay=stay, stop=stop)
            if stay:
                _serve_final_status(servicer, final_status, stop)
        finally:
            server.stop(grace_seconds=1)


def _build_training_loop(
    spec: EnvSpec,
    *,
    config: Config,
    directory: RunDirectory,
    run_info: pb.RunInfo,
    progress: Progress,
    checkpoint: Checkpoint | None,
    context_future: Future[ComputeContext],
    build_algorithm: AlgorithmFactory,
    is_local: bool,
) -> TrainingLoop:
    """`is_local` says that every peer is on this machine."""
    start = checkpoint or Checkpoint(run_id=run_info.id, config=config, spec=spec, progress=progress)
    start.config = config
    schema = build_run_schema(spec, config, reserved_words=start.reserved_words)
    if run_info.is_on_policy:
        schema = add_behavior_fields(schema)
    validate_memory_budget(config, schema, shards_are_local=is_local)
    context = context_future.result()
    algorithm = build_algorithm(spec, config, context)
    if checkpoint:
        algorithm.import_state(checkpoint.algorithm_state)
    elif config.init_from:
        load_initial_weights(algorithm, spec, config)
    replay = ShardedReplayClient(
        config.replay,
        schema,
        start.replay_state,
        run_id=run_info.id,
        batch_size=BatchSize(config.learner.batch_episodes, config.learner.batch_steps),
        seed=config.seed,
        writes_snapshots=config.checkpoint.replay,
        lockstep=config.deterministic,
        allows_shared_memory=is_local,
    )
    writer = CheckpointWriter(directory, keep=config.checkpoint.keep)
    recorder = RunRecorder(directory, start, algorithm, replay, writer)
    if run_info.is_on_policy:
        queue = OnPolicyBatchSource(
            schema,
            context.device,
            min_steps=config.ppo.batch_steps,
            min_episodes=config.actor.games,
            lockstep=config.deterministic,
        )
        if checkpoint:
            queue.import_state(checkpoint.batch_source_state)
        return OnPolicyLoop(config, schema, algorithm, replay, queue, recorder)
    cache = EpisodeCache(schema, context.device, max_bytes=choose_cache_bytes(config.learner, schema, context.device))
    batch_source = ReplayBatchSource(replay, cache, config.replay, lockstep=config.deterministic)
    return TrainingLoop(config, schema, algorithm, replay, batch_source, recorder)


def _run_coordinator(
    coordinator: Coordinator,
    directory: RunDirectory,
    checkpoint: Checkpoint | None,
    *,
    stay: bool,
    stop: threading.Event,
) -> pb.Status:
    """Return the status in which the run was left."""
    state, failure = pb.Status.RUNNING, ""
    try:
        with translate_write_errors(directory.path):
            if checkpoint:
                coordinator.open_run(checkpoint.spec)
                log.info("resuming from step %d", checkpoint.progress.env_steps)
            coordinator.run(stop)
        if coordinator.is_finished:
            state = pb.Status.FINISHED
    except FoxfleetError as error:
        if not stay:
            raise
        log.error("the run has failed: %s", error)
        state, failure = get_failure_state(error), str(error)
    finally:
        coordinator.close(send_finish=state == pb.Status.FINISHED and not stay)
    status = coordinator.build_status()
    status.state, status.failure = state, failure
    return status


def _read_resumable_checkpoint(config: Config, directory: RunDirectory) -> Checkpoint | None:
    for path in (directory.path, directory.best_checkpoint_path.parent):
        remove_partial_files(path)
    checkpoint = read_latest_checkpoint(directory)
    if checkpoint is not None:
        validate_resumable_config(checkpoint.config, config)
    elif directory.metrics_path.exists() and directory.metrics_path.stat().st_size:
        raise FoxfleetError(f"{directory.path} holds a run's metrics but no checkpoint, so it cannot be resumed")
    else:
        validate_step_budget(config)
    return checkpoint


def _get_status_if_finished(total_steps: int, checkpoint: Checkpoint | None) -> pb.Status | None:
    if not (checkpoint and checkpoint.finished and checkpoint.progress.env_steps >= total_steps):
        return None
    metrics.publish_record(checkpoint.latest_evaluation)
    return pb.Status(
        state=pb.Status.FINISHED,
        env_steps=checkpoint.progress.env_steps,
        total_steps=total_steps,
        updates=checkpoint.update_count,
        eval_return=checkpoint.latest_evaluation.get("eval_return"),
        eval_win_rate=checkpoint.latest_evaluation.get("eval_win_rate"),
    )


def _serve_final_status(servicer: LearnerServicer, status: pb.Status, stop: threading.Event) -> None:
    status.actors, status.shards, status.waiting_for = 0, 0, ""
    servicer.status = status
    while not stop.wait(POLL_SECONDS):
        metrics.publish_status(status)
        for _ in range(servicer.events.qsize()):
            servicer.events.get()
