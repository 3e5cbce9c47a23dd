"""The memory and storage that a run's config requires of its pods, in bytes."""

import math

from foxfleet_core.config.schema import Config

# A shard's memory limit allows for allocator fragmentation and the process itself.
_MEMORY_FACTOR, _SHARD_OVERHEAD_BYTES = 1.25, 512 * 2**20
# A new snapshot is written before the previous one is deleted.
_STORAGE_FACTOR = 2.25
# The process, its networks and a batch.
_LEARNER_OVERHEAD_BYTES = 2 * 2**30
# A slot takes 12 bytes, and a checkpoint copies the table.
_COUNT_SLOT_BYTES = 2 * 12


def compute_shard_memory(config: Config) -> int:
    """Return a shard's memory limit. It holds all of `replay.memory` until the other shards have connected."""
    return math.ceil(config.replay.memory * _MEMORY_FACTOR + _SHARD_OVERHEAD_BYTES)


def compute_shard_storage(config: Config) -> int:
    return math.ceil(config.replay.memory * _STORAGE_FACTOR)


def compute_learner_memory(config: Config) -> int:
    """Return the learner's memory limit. The default `learner.cache_memory` is a fraction of it, so adds nothing."""
    cache_bytes = 0 if config.learner.device.startswith("cuda") else config.learner.cache_memory or 0
    count_bytes = 0 if config.explore == "none" else config.fox.count_slots * _COUNT_SLOT_BYTES
    return math.ceil(cache_bytes * _MEMORY_FACTOR + count_bytes + _LEARNER_OVERHEAD_BYTES)


def format_quantity(byte_count: float) -> str:
    return f"{math.ceil(byte_count / 2**20)}Mi"
