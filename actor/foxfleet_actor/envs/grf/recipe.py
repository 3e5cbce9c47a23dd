"""The engine's build inputs. They are in the actor package because their digest is the engine's cache key."""

import json
from hashlib import sha256

from foxfleet_actor.envs.grf.edits import EDITS

VERSION = "2.10.2"
SOURCE_SHA256 = "1b0fdcfa78b7fadc3730585ee7f0f412ba825c27e422b2b85ea0cf7ba57800b6"

# No flag may change arithmetic (no fast-math, no fused multiply-add) or tie the result to this processor model.
COMPILER_FLAGS = (
    "-std=gnu++14", "-fPIC", "-w", "-DNDEBUG", "-DBOOST_BIND_GLOBAL_PLACEHOLDERS",
    "-ffp-contract=off", "-fno-math-errno", "-fno-plt", "-fno-semantic-interposition", "-fvisibility=hidden",
)  # fmt: skip
OPTIMIZATION_FLAGS = ("-O3", "-flto=auto")

PROFILE_EPISODES = {"academy_3_vs_1_with_keeper": 100, "academy_counterattack_hard": 10, "academy_corner": 10}
"""Episodes of random play per scenario, for profile-guided optimization."""


def compute_digest() -> str:
    """Return the part of the engine's cache key that covers the source, flags, profile and edits."""
    inputs = [SOURCE_SHA256, COMPILER_FLAGS, OPTIMIZATION_FLAGS, PROFILE_EPISODES, EDITS]
    return sha256(json.dumps(inputs).encode()).hexdigest()[:12]
