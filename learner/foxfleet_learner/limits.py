"""Validating a run's memory and step budgets. The memory budget depends on the `EnvSpec` that an actor reports."""

from foxfleet_core.config.schema import Config
from foxfleet_core.episodes.records import RecordSchema
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.memory import format_bytes, get_memory_limit
from foxfleet_core.rpc.transport import validate_payload_size
from foxfleet_core.spec import MAX_EPISODE_STEPS
from foxfleet_learner.data.batch_size import MIN_EPISODES


def validate_memory_budget(config: Config, schema: RecordSchema, *, shards_are_local: bool) -> None:
    record_bytes = schema.dtype.itemsize
    episode_bytes, replay = (schema.episode_limit + 1) * record_bytes, config.replay
    # Without a known limit, the actor checks each episode as it grows.
    max_episode_bytes = episode_bytes if schema.episode_limit < MAX_EPISODE_STEPS else 2 * record_bytes
    validate_payload_size("this task's longest episode", max_episode_bytes)
    batch_episodes = config.learner.batch_episodes or MIN_EPISODES
    if (batch_bytes := max_episode_bytes * batch_episodes) > replay.memory:
        raise FoxfleetError(
            f"replay.memory is {replay.memory:,} bytes, but one batch may take {batch_episodes} "
            f"episodes x {max_episode_bytes:,} bytes = {batch_bytes:,}"
        )
    # An episode of one step has two records.
    max_buffer_bytes = min(replay.memory, replay.episodes * episode_bytes, 2 * config.steps * record_bytes)
    if shards_are_local and max_buffer_bytes > get_memory_limit():
        raise FoxfleetError(
            f"the buffer may take {format_bytes(max_buffer_bytes)}, but this machine has "
            f"{format_bytes(get_memory_limit())}: {replay.episodes:,} episodes x {format_bytes(episode_bytes)} = "
            f"{format_bytes(replay.episodes * episode_bytes)}, and replay.memory allows {format_bytes(replay.memory)}. "
            "Lower replay.memory or replay.episodes"
        )


def validate_step_budget(config: Config) -> None:
    """Reject a new run whose envs would exceed `steps` with their first step."""
    if config.actor.games > config.steps:
        raise FoxfleetError(
            f"actor.games ({config.actor.games:,}) is more than steps ({config.steps:,}), so one step of the envs "
            "would exceed the budget; lower actor.games or raise steps"
        )
