"""The learner's Prometheus metrics."""

from collections.abc import Mapping
from functools import cache

from prometheus_client import Counter, Gauge, Summary

from foxfleet_core.monitoring import HEARTBEAT_METRIC, initialize_labels
from foxfleet_proto.v1.learner_pb2 import Status

STEPS = Counter("foxfleet_learner_collected_steps", "Collected steps counted by this process.")
SAMPLED_STEPS = Counter("foxfleet_learner_sampled_steps", "Steps trained on by this process.")
UPDATES = Counter("foxfleet_learner_updates", "Updates made by this process.")
RECEIVED_BYTES = Counter("foxfleet_learner_received_bytes", "Bytes of episodes received from shards over gRPC.")
CACHE_BYTES = Gauge("foxfleet_learner_cache_bytes", "Size of the episode cache on the learner's device.")
CACHE_MISSES = Counter("foxfleet_learner_cache_misses", "Sampled episodes that the cache did not hold.")
ACTIVITIES = ("training", "waiting_for_actors", "waiting_for_replay")
_SECONDS = Counter(
    "foxfleet_learner_time_seconds", "Time spent training, or waiting for actors or replay.", ["activity"]
)
ACTIVITY_SECONDS = {activity: _SECONDS.labels(activity) for activity in ACTIVITIES}
REJECTED = initialize_labels(
    Counter("foxfleet_learner_refused_streams", "Actors' and shards' streams rejected, by gRPC status.", ["status"]),
    ["FAILED_PRECONDITION", "INVALID_ARGUMENT"],
)
WEIGHTS_LAG = Summary("foxfleet_learner_weights_lag_updates", "Updates between a job's weights and its end.")
LAST_CHECKPOINT = Gauge("foxfleet_learner_checkpoint_timestamp_seconds", "When the last checkpoint was written.")
HEARTBEAT = Gauge(HEARTBEAT_METRIC, "When the main loop last iterated.")

_STATE = Gauge("foxfleet_run_state", "1 for the state that the run is in, and 0 for the others.", ["state"])
_PEERS = Gauge("foxfleet_learner_peers", "Services connected to the learner.", ["role"])
_RUN_STEPS = Gauge("foxfleet_run_steps", "Steps collected in the whole run.")
_TARGET_STEPS = Gauge("foxfleet_run_target_steps", "Steps at which the run finishes.")

_OTHER_FIELDS = Gauge("foxfleet_run_metric", "The latest value of another field of metrics.jsonl.", ["name"])
MAX_OTHER_FIELDS = 256
"""Envs and plug-ins name their own fields, so the number of series needs a bound."""
_other_gauges: dict[str, Gauge] = {}

# By field of metrics.jsonl.
_RECORD_GAUGES = {
    "eval_win_rate": ("eval_win_ratio", "Fraction of the latest greedy evaluation's episodes that were won."),
    "eval_return": ("eval_return", "Mean return in the latest greedy evaluation."),
    "eval_length": ("eval_episode_steps", "Mean length of the latest greedy evaluation's episodes."),
    "train_win_rate": ("train_win_ratio", "Fraction of recent training episodes that were won."),
    "train_return": ("train_return", "Mean return of recent training episodes."),
    "epsilon": ("epsilon", "An agent's probability of a random action."),
    "td_loss": ("td_loss", "Mean squared TD error."),
    "value_loss": ("value_loss", "Mean squared error of PPO's critic, in normalized units."),
    "entropy": ("policy_entropy", "Mean entropy of an agent's policy."),
    "policy_lag": ("policy_lag_updates", "Mean updates between a step's behavior policy and its training."),
    "stale_step_fraction": ("stale_step_ratio", "Fraction of steps whose policy lag exceeds ppo.max_lag."),
    "gradient_norm": ("gradient_norm", "The gradient's norm before clipping."),
    "q_total": ("team_value", "The mixer's mean value for the actions taken."),
    "task_reward_std": ("task_reward_deviation", "Standard deviation of the task's reward."),
    "count_reward_std": ("count_reward_deviation", "Standard deviation of the count reward."),
    "feature_reward_std": ("feature_reward_deviation", "Standard deviation of the feature count reward."),
    "awareness_reward_std": ("awareness_reward_deviation", "Standard deviation of the awareness reward."),
    "distinct_formations": ("distinct_formations", "Distinct formations visited."),
    "first_visit_share": ("first_visit_ratio", "Fraction of recent steps that reached a new formation."),
    "formation_loss": ("formation_loss", "F-Net's error in predicting formations."),
    "kl": ("formation_kl", "KL divergence of F-Net's latent from its prior."),
    "formation_explained": ("formation_explained_ratio", "Fraction of formations' variance that F-Net explains."),
    "formation_explained_shuffled": ("formation_explained_shuffled_ratio", "The same, with shuffled latents."),
}


def publish_record(record: Mapping[str, float]) -> None:
    for field, value in record.items():
        if field in _RECORD_GAUGES:
            _get_gauge(field).set(value)
        elif field in _other_gauges or len(_other_gauges) < MAX_OTHER_FIELDS:
            _other_gauges.setdefault(field, _OTHER_FIELDS.labels(field)).set(value)


@cache
def _get_gauge(field: str) -> Gauge:
    """Create the gauge on first use, so that a metric which a task lacks, such as a win rate, is absent and not 0."""
    name, description = _RECORD_GAUGES[field]
    return Gauge(f"foxfleet_run_{name}", description)


def publish_status(status: Status) -> None:
    for name, state in Status.State.items():
        _STATE.labels(name.lower()).set(state == status.state)
    _RUN_STEPS.set(status.env_steps)
    _TARGET_STEPS.set(status.total_steps)
    _PEERS.labels("actor").set(status.actors)
    _PEERS.labels("replay").set(status.shards)
    HEARTBEAT.set_to_current_time()
