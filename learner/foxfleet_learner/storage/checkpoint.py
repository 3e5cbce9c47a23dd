"""What a checkpoint holds. Each field's alias is its stored name, so renaming a field cannot change a file."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from foxfleet_core.config.schema import Config
from foxfleet_core.spec import EnvSpec

MetricsRecord = dict[str, float]


class _Stored(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True, extra="forbid")


class Progress(_Stored):
    env_steps: Annotated[int, Field(alias="env_steps")] = 0
    episodes: Annotated[int, Field(alias="episodes")] = 0
    crashed_episodes: Annotated[int, Field(alias="crashed_episodes")] = 0
    actors_joined: Annotated[int, Field(alias="actors_joined")] = 0
    seconds: Annotated[float, Field(alias="seconds")] = 0.0
    last_log_step: Annotated[int, Field(alias="logged_at")] = 0
    last_eval_step: Annotated[int, Field(alias="evaluated_at")] = 0


class ReplayState(_Stored):
    counted_sequences: Annotated[dict[str, int], Field(alias="counted")] = Field(default_factory=dict)
    """For each shard's id, the last sequence number that the learner has counted."""
    request_count: Annotated[int, Field(alias="requests")] = 0
    new_priorities: Annotated[dict[str, list[tuple[int, float]]], Field(alias="priorities")] = Field(
        default_factory=dict
    )
    """For each shard's id, the sequence numbers and priorities that it has not been sent."""
    max_priority: Annotated[float, Field(alias="fresh_priority")] = 1.0


class MetricsState(_Stored):
    pending_records: Annotated[list[dict[str, int | float]], Field(alias="waiting")] = Field(default_factory=list)
    """Records that are not in metrics.jsonl yet, because the first of them awaits its evaluation."""


class Checkpoint(_Stored):
    """best.safetensors has only the policy's part of `algorithm_state`, so it can be evaluated but not resumed."""

    run_id: Annotated[str, Field(alias="run_id")]
    config: Annotated[Config, Field(alias="config")]
    spec: Annotated[EnvSpec, Field(alias="spec")]
    reserved_words: Annotated[int, Field(ge=0, le=8, alias="reserved_words")] = 0
    """Unused 8-byte words at the start of each of the run's records."""
    progress: Annotated[Progress, Field(alias="progress")]
    finished: Annotated[bool, Field(alias="finished")] = False
    latest_evaluation: Annotated[dict[str, int | float], Field(alias="latest_evaluation")] = Field(default_factory=dict)
    algorithm_state: Annotated[dict[str, Any], Field(alias="trainer")] = Field(default_factory=dict)
    """Tensors and JSON's types, under the keys of `foxfleet_core.networks.stored_state`."""
    replay_state: Annotated[ReplayState, Field(alias="shards")] = Field(default_factory=ReplayState)
    batch_source_state: Annotated[dict[str, Any], Field(alias="batch_source")] = Field(default_factory=dict)
    metrics_state: Annotated[MetricsState, Field(alias="journal")] = Field(default_factory=MetricsState)

    @property
    def update_count(self) -> int:
        return int(self.algorithm_state.get("_extra_state", {}).get("updates", 0))
