"""The sum tree and the episode index, against plain references."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from foxfleet_core.episodes.index import INDEX_DTYPE
from foxfleet_replay.buffer import ID_DTYPE, EpisodeBuffer
from foxfleet_replay.sampler import SumTree


@given(capacity=st.sampled_from([1, 2, 31, 32, 33, 1024, 1025, 40_000]), seed=st.integers(0, 1000))
def test_sum_tree_equals_cumulative_sum(capacity, seed):
    """Weights are integers, so sums are exact."""
    generator, tree, weights = np.random.default_rng(seed), SumTree(capacity), np.zeros(capacity)
    for _ in range(8):
        positions = np.unique(generator.integers(capacity, size=generator.integers(1, 200)))
        weights[positions] = generator.integers(4, size=len(positions))
        tree.set_weights(positions, weights[positions])
        assert tree.total == weights.sum()
        if tree.total:
            fractions = np.append(generator.random(50), 0)
            expected = weights.cumsum().searchsorted(fractions * tree.total, side="right")
            assert tree.find_positions(fractions).tolist() == expected.tolist()


@given(max_episodes=st.integers(1, 150), max_bytes=st.integers(1, 5000), seed=st.integers(0, 1000))
def test_buffer_holds_newest_episodes_that_fit(max_episodes, max_bytes, seed):
    generator, buffer = np.random.default_rng(seed), EpisodeBuffer()
    buffer.set_capacity(episode_count=max_episodes, byte_count=max_bytes)
    expected, sequence, end_offset = {}, 0, 0
    for _ in range(60):
        rows = []
        for size, priority, gap in generator.integers(1, [60, 9, 3], size=(generator.integers(1, 12), 3)).tolist():
            sequence += gap
            rows.append((sequence, 0, size, priority, False, 0))
            expected[sequence], end_offset = [end_offset, size, priority], end_offset + size
        buffer.append(np.array(rows, INDEX_DTYPE), np.array([(7, row[0]) for row in rows], ID_DTYPE))
        while len(expected) > 1 and (len(expected) > max_episodes or sum(e[1] for e in expected.values()) > max_bytes):
            del expected[min(expected)]

        updated = np.unique(generator.integers(max(0, sequence - 200), sequence + 3, size=20)).astype(np.uint64)
        buffer.set_priorities(updated, updated % 5 + 1.0)
        for key in expected.keys() & updated.tolist():
            expected[key][2] = key % 5 + 1

        entries = [(key, *values) for key, values in expected.items()]
        assert buffer.index[["sequence", "offset", "size", "priority"]].tolist() == entries
        assert buffer.ids["number"].tolist() == list(expected)
        _, _, sizes, priorities = np.array(entries).T
        assert (buffer.byte_count, buffer.total_priority) == (sizes.sum(), priorities.sum())
        thresholds = np.random.default_rng(seed).random(10) * priorities.sum()
        sampled = buffer.index[priorities.cumsum().searchsorted(thresholds, side="right")]
        assert buffer.sample(10, seed)["sequence"].tolist() == sampled["sequence"].tolist()
