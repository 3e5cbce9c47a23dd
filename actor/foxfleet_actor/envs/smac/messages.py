"""The messages between an actor and a SMAC client process.

The client first sends a `Handshake`. Then each request, `RESET` or a joint action as int64, returns one `TimeStep`.
`REPLAY` returns the game's replay file.
"""

import json
from functools import cache
from typing import Any

import numpy as np
from pydantic import BaseModel

from foxfleet_actor.envs.info import extract_numbers
from foxfleet_actor.envs.smac.settings import ClientPackage, SmacSettings, Smacv2Settings
from foxfleet_actor.envs.vector_env import TimeStep
from foxfleet_core.spec import EnvSpec

RESET, REPLAY = b"reset", b"replay"


class ClientConfig(BaseModel):
    """The client's command-line argument."""

    package: ClientPackage
    map_name: str
    seed: int
    settings: Smacv2Settings | SmacSettings


class Handshake(BaseModel):
    spec: EnvSpec | None = None
    error: str = ""
    """The error message if `spec` is None."""


@cache
def _build_dtype(spec: EnvSpec) -> np.dtype[Any]:
    return np.dtype(
        [
            ("observations", spec.dtype, (spec.agents, spec.observation_size)),
            ("state", spec.dtype, (spec.state_size,)),
            ("available", bool, (spec.agents, spec.actions)),
            ("reward", np.float32),
            ("terminated", bool),
            ("truncated", bool),
            ("won", bool),
            ("needs_relaunch", bool),
        ]
    )


def encode_time_step(time_step: TimeStep, spec: EnvSpec, *, needs_relaunch: bool) -> bytes:
    """Return the fields of `time_step` as one record, followed at an episode's last step by its info as JSON."""
    *fields, won, infos = time_step
    record = np.array((*fields, bool(won), needs_relaunch), _build_dtype(spec)).tobytes()
    done = time_step.terminated or time_step.truncated
    return record + json.dumps(extract_numbers(infos)).encode() if done else record


def decode_time_step(message: bytes, spec: EnvSpec) -> tuple[TimeStep, bool]:
    dtype = _build_dtype(spec)
    *fields, needs_relaunch = np.frombuffer(message, dtype, count=1)[0].item()
    encoded_info = message[dtype.itemsize :]
    return TimeStep(*fields)._replace(infos=[json.loads(encoded_info)] if encoded_info else ()), needs_relaunch
