"""The buffer's path for uniform priorities, and its switch to the sum tree, against a cumulative sum."""

import numpy as np
import pytest

from foxfleet_core.episodes.index import INDEX_DTYPE
from foxfleet_replay.buffer import ID_DTYPE, EpisodeBuffer


@pytest.mark.parametrize("first_prioritized_insert", [0, 7, 30, None])
def test_sample_matches_cumulative_sum_before_and_after_first_priority(first_prioritized_insert):
    generator, buffer = np.random.default_rng(0), EpisodeBuffer()
    buffer.set_capacity(episode_count=50, byte_count=2**30)
    for insert in range(60):
        entries = np.zeros(5, INDEX_DTYPE)
        entries["sequence"], entries["size"], entries["priority"] = 1 + 5 * insert + np.arange(5), 8, 1
        buffer.append(entries, np.zeros(5, ID_DTYPE))
        if first_prioritized_insert is not None and insert >= first_prioritized_insert:
            buffer.set_priorities(entries["sequence"][:2], generator.uniform(0.1, 9, 2))
        edges = buffer.index["priority"].cumsum()
        expected = edges[:-1].searchsorted(np.random.default_rng(insert).random(40) * edges[-1], side="right")
        assert buffer.sample(40, insert)["sequence"].tolist() == buffer.index["sequence"][expected].tolist()
        assert buffer.total_priority == pytest.approx(edges[-1])
