"""The replay service: one shard's storage, sampling and snapshots."""
