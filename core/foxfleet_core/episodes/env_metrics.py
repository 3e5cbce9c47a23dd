"""The numbers that an env reports in `Step.info` at an episode's last step."""

from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any

from numpy.typing import NDArray

from foxfleet_proto.v1.learner_pb2 import MetricSum

MAX_ENV_METRICS = 64
MAX_NAME_LENGTH = 100


def read_env_metrics(info: Mapping[str, NDArray[Any]] | None, env_index: int) -> dict[str, float]:
    """Return the first MAX_ENV_METRICS finite values in `info` of the env `env_index`, among those with valid names."""
    items = [
        (name, value)
        for name, values in (info or {}).items()
        if len(name) <= MAX_NAME_LENGTH and name.isprintable() and isfinite(value := float(values[env_index]))
    ]
    return dict(items[:MAX_ENV_METRICS])


class EnvMetricSums:
    """Sums by name. It keeps the first MAX_ENV_METRICS names, so that new names cannot grow a run's files."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, int]] = {}

    def add_episodes(self, episodes: Iterable[Mapping[str, float]]) -> None:
        for values in episodes:
            for name, value in sorted(values.items()):
                self._add_sum(name, value, 1)

    def add_sums(self, sums: Mapping[str, MetricSum]) -> None:
        for name in sorted(sums):
            self._add_sum(name, sums[name].total, sums[name].count)

    def take_sums(self) -> dict[str, MetricSum]:
        sums = {name: MetricSum(total=total, count=count) for name, (total, count) in self._sums.items() if count}
        self._sums = dict.fromkeys(self._sums, (0, 0))
        return sums

    def take_means(self, prefix: str) -> dict[str, float]:
        """Return the finite means since the last call, as `PREFIX_info_NAME`."""
        means = {f"{prefix}_info_{name}": entry.total / entry.count for name, entry in self.take_sums().items()}
        return {name: mean for name, mean in means.items() if isfinite(mean)}

    def _add_sum(self, name: str, total: float, count: int) -> None:
        if name in self._sums or len(self._sums) < MAX_ENV_METRICS:
            previous_total, previous_count = self._sums.get(name, (0, 0))
            self._sums[name] = previous_total + total, previous_count + count
