"""The numba options and scalar functions that the actor's and the learner's compiled networks share."""

from functools import partial

import numba
import numpy as np

# Not the flags that assume finite numbers: a NaN has to reach the loss, where it stops the run.
_FASTMATH_FLAGS = {"reassoc", "contract", "arcp", "nsz"}
_njit = partial(numba.njit, cache=True, nogil=True, fastmath=_FASTMATH_FLAGS, error_model="numpy")
compile_kernel = _njit()
# A call that is not inlined binds to one of two differently optimized copies of the callee, depending on whether the
# caller was compiled or loaded from the cache. Their rounding differs, which would break `deterministic`.
compile_inline = _njit(forceinline=True)

f32 = np.float32
# A minimax rational fit of tanh on [-8, 8].
_P = f32(9.999999700e-01), f32(1.343819942e-01), f32(3.564166147e-03), f32(2.177342095e-05), f32(1.506208073e-08)
_Q = f32(4.677152020e-01), f32(2.613605331e-02), f32(3.399196176e-04), f32(8.453766145e-07)


@compile_inline
def clip(value: np.float32, limit: np.float32) -> np.float32:
    value = limit if value > limit else value
    return -limit if value < -limit else value


@compile_inline
def tanh(value: np.float32) -> np.float32:
    """Within 1e-6 of libm's, and unlike it, vectorizable."""
    x = clip(value, f32(8))
    s = x * x
    numerator = x * (_P[0] + s * (_P[1] + s * (_P[2] + s * (_P[3] + s * _P[4]))))
    return numerator / (f32(1) + s * (_Q[0] + s * (_Q[1] + s * (_Q[2] + s * _Q[3]))))
