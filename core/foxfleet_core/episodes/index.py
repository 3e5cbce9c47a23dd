"""How a shard describes its episodes to the learner, without their records."""

import numpy as np
from numpy.typing import NDArray

INDEX_DTYPE = np.dtype(
    [
        ("sequence", "<u8"),  # Rises with each episode that the shard stores, and is never reused.
        ("offset", "<i8"),  # The position of the records in the shard's log, in bytes. A restart renumbers it.
        ("size", "<i8"),
        ("priority", "<f8"),
        ("terminated", "?"),
        ("outcome", "i1"),
    ],
    align=True,
)

EpisodeIndex = NDArray[np.void]
"""[episodes] of INDEX_DTYPE."""


def get_shared_memory_name(shard_id: str) -> str:
    """Return the name of the memory file that holds the log of the shard `shard_id`."""
    return f"foxfleet-shard-{shard_id}"
