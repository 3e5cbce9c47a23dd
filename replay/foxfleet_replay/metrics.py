"""A shard's Prometheus metrics."""

from prometheus_client import Counter, Gauge

from foxfleet_core.monitoring import initialize_labels

EPISODES = Gauge("foxfleet_replay_episodes", "Episodes stored.")
BYTES = Gauge("foxfleet_replay_bytes", "Bytes of episodes stored.")
CAPACITY_EPISODES = Gauge("foxfleet_replay_capacity_episodes", "Most episodes that this shard keeps.")
CAPACITY_BYTES = Gauge("foxfleet_replay_capacity_bytes", "Most bytes that this shard keeps.")
INSERTED = Counter("foxfleet_replay_inserted_episodes", "Episodes stored since the process started.")
DUPLICATES = Counter("foxfleet_replay_duplicate_episodes", "Episodes sent again and skipped.")
REJECTED = initialize_labels(
    Counter("foxfleet_replay_refused_inserts", "Insert calls rejected, by gRPC status.", ["status"]),
    ["INVALID_ARGUMENT", "FAILED_PRECONDITION", "RESOURCE_EXHAUSTED", "UNAVAILABLE", "CANCELLED"],
)
SAMPLED_BYTES = Counter("foxfleet_replay_sampled_bytes", "Bytes of episodes sampled.")
SNAPSHOT_FAILURES = Counter("foxfleet_replay_snapshot_failures", "Snapshots that could not be written.")
