"""The data path from the shards to a batch on the learner's device."""
