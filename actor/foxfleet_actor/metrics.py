"""An actor's Prometheus metrics."""

from prometheus_client import Counter, Gauge

STEPS = Counter("foxfleet_actor_steps", "Environment steps in finished training episodes.")
EPISODES = Counter("foxfleet_actor_episodes", "Training episodes finished.")
CRASHES = Counter("foxfleet_actor_crashed_episodes", "Episodes discarded because their env crashed or hung.")
FAILED_INSERTS = Counter("foxfleet_actor_failed_inserts", "Insert calls that failed, and will be retried.")
DROPPED = Counter("foxfleet_actor_dropped_episodes", "Episodes dropped because their shard stayed unavailable.")
BUSY = Counter("foxfleet_actor_busy_seconds", "Time spent executing commands.", ["work"])
WEIGHTS_VERSION = Gauge("foxfleet_actor_weights_version", "The learner's update count for the weights in use.")
WEIGHTS_RECEIVED = Gauge("foxfleet_actor_weights_timestamp_seconds", "When those weights arrived; 0 before the first.")
