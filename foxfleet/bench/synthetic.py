"""Random episodes of a given shape."""

from typing import NamedTuple

import numpy as np

from foxfleet_core.config.schema import Config
from foxfleet_core.config.settings import validate_settings
from foxfleet_core.errors import FoxfleetError, format_suggestion
from foxfleet_core.exploration import build_feature_writer, build_run_schema
from foxfleet_core.spec import EnvSpec
from foxfleet_proto.v1.replay_pb2 import Episode


class Shape(NamedTuple):
    agents: int
    observation_size: int
    state_size: int
    actions: int
    episodes: int
    shortest: int
    longest: int

    @property
    def spec(self) -> EnvSpec:
        sizes = {name: getattr(self, name) for name in self._fields[:4]}
        return validate_settings(EnvSpec, sizes | {"episode_limit": self.longest}, prefix="--shape ")


SHAPES = {
    "3m": Shape(3, 30, 48, 9, 32, 15, 45),
    "2s3z": Shape(5, 80, 120, 11, 32, 35, 85),
    "8m": Shape(8, 80, 168, 14, 32, 20, 60),
    "grf3v1": Shape(3, 26, 26, 19, 8, 20, 150),
    "27m_vs_30m": Shape(27, 285, 1170, 36, 32, 30, 80),
}


def parse_shape(text: str) -> Shape:
    if text in SHAPES:
        return SHAPES[text]
    numbers = [part.strip() for part in text.split(",")]
    if len(numbers) != len(Shape._fields) or not all(part.isdecimal() and int(part) for part in numbers):
        raise FoxfleetError(
            f"--shape takes a name or the positive numbers {','.join(Shape._fields)}; "
            f"{format_suggestion(text, list(SHAPES))}"
        )
    shape = Shape(*map(int, numbers))
    if shape.shortest > shape.longest:
        raise FoxfleetError(f"--shape: shortest ({shape.shortest}) exceeds longest ({shape.longest})")
    return shape


def generate_episodes(shape: Shape, config: Config, *, seed: int = 0) -> list[Episode]:
    """Return `shape.episodes` episodes with evenly spaced lengths, in which every action is available."""
    spec, generator = shape.spec, np.random.default_rng(seed)
    dtype, feature_writer = build_run_schema(spec, config).dtype, build_feature_writer(spec, config)
    episodes = []
    for number, steps in enumerate(np.linspace(shape.shortest, shape.longest, shape.episodes).astype(int), start=1):
        records = np.zeros(steps + 1, dtype)
        for name in ("observations", "state"):
            records[name] = generator.standard_normal(records[name].shape, np.float32)
        records["reward"][:-1] = generator.standard_normal(steps)
        records["actions"][:-1] = generator.integers(spec.actions, size=(steps, spec.agents))
        records["available"] = True
        if feature_writer:
            feature_writer.write_features(records)
        episodes.append(Episode(actor=1, number=number, terminated=True, records=records.tobytes()))
    return episodes
