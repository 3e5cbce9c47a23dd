import os
import tempfile

from hypothesis import settings

import foxfleet_learner.kernels.gru_cpu  # noqa: F401  (loads the BLAS that limit_to_one_thread limits)
from foxfleet_core.compute import limit_to_one_thread, prefer_onednn

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
limit_to_one_thread()
# Keeps the trust markers of test runs out of the user's own state directory.
_state_directory = tempfile.TemporaryDirectory(prefix="foxfleet-test-state-")
os.environ["XDG_STATE_HOME"] = _state_directory.name
prefer_onednn()
