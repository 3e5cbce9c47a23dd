"""Validation of an environment's return values, cheap enough to stay enabled during training."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxfleet_actor.envs.base import LOST, NO_OUTCOME, WON, BatchedEnv, Step, View
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.spec import EnvSpec


class EnvContractError(FoxfleetError):
    """An environment violated the `BatchedEnv` contract in `field`, optionally for one `agent`."""

    def __init__(self, field: str, problem: str, agent: str | None = None) -> None:
        self.detail = f"{field}{'' if agent is None else f' of agent {agent}'} {problem}"
        super().__init__(f"env: {self.detail}")


@contextmanager
def label_errors(env_name: str) -> Iterator[None]:
    """Put `env_name` in the message of any EnvContractError that the block raises."""
    try:
        yield
    except EnvContractError as error:
        error.args = (f"env: {env_name}: {error.detail}",)
        raise


def to_flat_array(value: Any, field: str, agent: str | None = None, *, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Convert `value` to a flat array with as many elements as `shape`. `field` and `agent` are named in errors."""
    if value is None:  # numpy would convert it to NaN.
        raise EnvContractError(field, "is missing", agent)
    try:
        array = np.asarray(value, np.float32)
    except TypeError, ValueError:
        raise EnvContractError(field, f"is not an array of numbers: {value!r:.80}", agent) from None
    if array.size != prod(shape):
        raise EnvContractError(field, f"has shape {array.shape}, expected {shape}", agent)
    return array.ravel()


def to_uint8_array(value: Any, field: str, agent: str | None = None, *, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Like `to_flat_array`, for a `value` that is declared as uint8. One that the cast would change is rejected."""
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.size == prod(shape):
        return value.ravel()
    array = to_flat_array(value, field, agent, shape=shape)
    if (invalid := array != array.round().clip(0, 255)).any():
        raise EnvContractError(field, f"is declared as uint8, but has the value {array[invalid][0]:g}", agent)
    return array.astype(np.uint8)


def call_render(env: Any, *arguments: int) -> Any:
    """Return `env.render(*arguments)`, with `mode="rgb_array"` if it has that parameter, as in Gym before 0.26."""
    if render := getattr(env, "render", None):
        mode = {"mode": "rgb_array"} if "mode" in inspect.signature(render).parameters else {}
        with suppress(NotImplementedError):  # The base classes of PyMARL, PettingZoo and Gymnasium raise this.
            return render(*arguments, **mode)
    raise EnvContractError("render()", "is not implemented; it must return an RGB image [height, width, 3]")


class EnvChecker:
    """A wrapper that raises an EnvContractError, labeled with `name`, when `env` violates `BatchedEnv`."""

    def __init__(self, env: BatchedEnv, num_envs: int, name: str) -> None:
        if not isinstance(getattr(env, "spec", None), EnvSpec):
            raise EnvContractError("spec", "must be an EnvSpec")
        self.spec = env.spec
        self.agent_names: Sequence[str] = getattr(env, "agent_names", [str(i) for i in range(env.spec.agents)])
        if len(self.agent_names) != env.spec.agents:
            raise EnvContractError("agent_names", f"has {len(self.agent_names)} entries, expected {env.spec.agents}")
        self._env = env
        self._name = name
        self._num_envs = num_envs
        self._episode_lengths = np.zeros(num_envs, np.int64)

    def reset(self, env_mask: NDArray[np.bool_]) -> View:
        with label_errors(self._name):
            view = self._env.reset(env_mask)
            self._episode_lengths[env_mask] = 0
            self._check_view(view, env_mask)
        return view

    def step(self, actions: NDArray[np.int64]) -> Step:
        with label_errors(self._name):
            step = self._env.step(actions)
            self._check_step(step)
        return step

    def render(self, env_index: int) -> NDArray[np.uint8]:
        with label_errors(self._name):
            result = call_render(self._env, env_index)
            image = np.asarray(result)
            if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] not in (3, 4) or not image.size:
                actual = f"{image.dtype} of shape {image.shape}" if image.ndim else f"{result!r:.80}"
                raise EnvContractError("render()", f"must return a uint8 RGB image [height, width, 3], not {actual}")
        return image[..., :3].copy()  # An env may reuse its frame buffer.

    def close(self) -> None:
        self._env.close()

    def _check_step(self, step: Step) -> None:
        if not isinstance(step, Step):
            raise EnvContractError("step()", f"must return a Step, not {type(step).__name__}")
        shape = (self._num_envs,)
        _check_array("reward", step.reward, shape, np.float32)
        _check_array("terminated", step.terminated, shape, np.bool_)
        _check_array("truncated", step.truncated, shape, np.bool_)
        _check_array("outcome", step.outcome, shape, np.int8)
        valid = np.ones(shape, bool)
        if step.crashed is not None:
            _check_array("crashed", step.crashed, shape, np.bool_)
            valid = ~step.crashed
        if step.info is not None:
            _check_info(step.info, shape)
        self._episode_lengths += 1
        self._check_view(step.view, valid)
        done = step.terminated | step.truncated
        self._reject(~np.isfinite(step.reward), valid, "reward", "is NaN or infinite")
        self._reject(step.terminated & step.truncated, valid, "truncated", "is set together with terminated")
        over_limit = (self._episode_lengths >= self.spec.episode_limit) & ~done
        self._reject(over_limit, valid, "episode_limit", "is reached, but neither terminated nor truncated is set")
        invalid_outcome = (step.outcome != WON) & (step.outcome != LOST) & (step.outcome != NO_OUTCOME)
        self._reject(invalid_outcome, valid & done, "outcome", "is none of WON, LOST and NO_OUTCOME")

    def _check_view(self, view: View, env_mask: NDArray[np.bool_]) -> None:
        if not isinstance(view, View):
            raise EnvContractError("the view", f"must be a View, not {type(view).__name__}")
        spec, leading_shape = self.spec, (self._num_envs, self.spec.agents)
        _check_array(
            "observations of every agent", view.observations, (*leading_shape, spec.observation_size), spec.dtype
        )
        _check_array("state", view.state, (self._num_envs, spec.state_size), spec.dtype)
        _check_array("available actions of every agent", view.available, (*leading_shape, spec.actions), np.bool_)
        not_finite = f"has a NaN, or a value that is infinite as {spec.dtype}"
        self._reject(~np.isfinite(view.observations).all(-1), env_mask, "observation", not_finite)
        self._reject(~np.isfinite(view.state).all(-1), env_mask, "state", not_finite)
        self._reject(~view.available.any(-1), env_mask, "action mask", "allows no action; allow a no-op action")

    def _reject(self, invalid: Any, env_mask: NDArray[np.bool_], field: str, problem: str) -> None:
        """Raise if `invalid`, [num_envs] or [num_envs, agents], is true for an env selected by `env_mask`."""
        if not invalid.any():
            return
        for env_index, *agent_index in np.argwhere(invalid):
            if env_mask[env_index]:
                name = self.agent_names[agent_index[0]] if agent_index else None
                raise EnvContractError(
                    field, f"{problem} (env {env_index}, step {self._episode_lengths[env_index]})", name
                )


def _check_info(info: Any, shape: tuple[int]) -> None:
    if not isinstance(info, Mapping):
        raise EnvContractError("info", f"must be a dictionary of arrays of shape {shape}, not {type(info).__name__}")
    for key, array in info.items():
        if not isinstance(key, str):
            raise EnvContractError("info", f"has the key {key!r}, which is not a string")
        if not isinstance(array, np.ndarray) or array.shape != shape or array.dtype.kind not in "biuf":
            raise EnvContractError(f"info[{key!r}]", f"must be a numeric array of shape {shape}, not {array!r:.80}")


def _check_array(field: str, array: Any, shape: tuple[int, ...], dtype: Any) -> None:
    if not isinstance(array, np.ndarray):
        raise EnvContractError(field, f"must be a numpy array of shape {shape}, not {type(array).__name__}")
    if array.shape != shape:
        raise EnvContractError(field, f"has shape {array.shape}, expected {shape}")
    if array.dtype != dtype:
        raise EnvContractError(field, f"must have dtype {np.dtype(dtype)}, not {array.dtype}")
