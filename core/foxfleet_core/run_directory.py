"""The files of a run."""

import json
import platform
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from foxfleet_core.config.loading import (
    flatten_settings,
    format_config_yaml,
    read_settings,
    read_versions,
    resolve_config,
)
from foxfleet_core.config.schema import AgentSettings, Config
from foxfleet_core.config.settings import validate_settings
from foxfleet_core.config.spelling import PLUGIN_KEYS
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.files import write_atomically
from foxfleet_core.plugin_versions import describe_plugin_versions
from foxfleet_core.trust import list_plugin_calls, require_trust

# What may differ when a run is resumed. Any other change would make its two halves different experiments.
RESUMABLE = (
    "steps",
    "actors",
    "shards",
    "log_every_steps",
    "wandb_project",
    "learner.decay_steps",
    "learner.device",
    "learner.cache_memory",
    "learner.threads",
    "learner.precision",
    "learner.cuda_graphs",
    "replay.lead_steps",
    "replay.prefetch",
    "actor.max_games",
    "actor.stall_seconds",
    "eval.",
    "checkpoint.",
)


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def config_path(self) -> Path:
        return self.path / "config.yaml"

    @property
    def metrics_path(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def summary_path(self) -> Path:
        return self.path / "summary.json"

    @property
    def best_checkpoint_path(self) -> Path:
        return self.path / "checkpoints" / "best.safetensors"

    @property
    def scrape_targets_path(self) -> Path:
        return self.path / "prometheus-targets.json"

    def list_checkpoints(self) -> list[Path]:
        """Return the numbered checkpoints, oldest first."""
        return sorted((self.path / "checkpoints").glob("[0-9]*-step-*.safetensors"))

    def allocate_checkpoint_path(self, env_steps: int) -> Path:
        """Return a new, numbered path: `env_steps` alone would decrease after a corrupt checkpoint is skipped."""
        number = max((int(path.name.partition("-")[0]) for path in self.list_checkpoints()), default=0) + 1
        (self.path / "checkpoints").mkdir(exist_ok=True)
        return self.path / "checkpoints" / f"{number:06}-step-{env_steps}.safetensors"

    def read_config(self) -> Config:
        """Return the stored config. Presets are not applied, since the run may predate some of their settings."""
        if not self.config_path.is_file():
            raise FoxfleetError(f"{self.path} is not a run directory: it has no config.yaml")
        return validate_settings(Config, read_settings(self.config_path))

    def resolve_config(self, settings: Mapping[str, Any], *, trust_code: bool = False) -> Config:
        """Return `settings` merged over the config of the run that the directory holds, if any.

        Without `trust_code`, the code that a stored run names must be this user's, or be named in `settings` too.
        """
        if not self.config_path.exists():
            return resolve_config(settings)
        stored = self.read_config()
        config = resolve_config(stored.model_dump(mode="json"), settings)
        validate_resumable_config(stored, config)
        if not trust_code:
            requested = Config.model_construct(
                **{key: settings[key] for pair in PLUGIN_KEYS.items() for key in pair if key in settings},
                agent=AgentSettings.model_construct(**settings.get("agent", {})),
            )
            requested_calls = list_plugin_calls(requested)
            keys = [key for key, call in list_plugin_calls(config).items() if call != requested_calls.get(key)]
            require_trust(self.read_run_id(), config, keys=keys)
        return config

    def read_run_id(self) -> str:
        """Return the id in the newest readable checkpoint. Until there is one, the absolute path identifies the run."""
        for path in reversed(self.list_checkpoints()):
            with suppress(SafetensorError, OSError, ValueError, KeyError, TypeError), safe_open(path, "np") as file:
                return str(json.loads(file.metadata()["tree"])["run_id"])
        return str(self.path.resolve())

    def has_finished(self, total_steps: int) -> bool:
        """Whether the run has finished, with a budget of at least `total_steps`."""
        try:
            return bool(json.loads(self.summary_path.read_bytes())["env_steps"] >= total_steps)
        except OSError, ValueError, KeyError:
            return False

    def read_metrics(self) -> list[dict[str, float]]:
        """Return the records of metrics.jsonl, without a last line that is still being written."""
        records = [json.loads(line) for line in self.metrics_path.read_text().split("\n")[:-1]]
        return [fill_win_rates(record) for record in records] if has_win_rate(records) else records

    def write_config(self, config: Config, game_version: str = "", *, records_plugins: bool = False) -> None:
        """Write config.yaml. The learner sets `records_plugins` once it trains with their current source."""
        versions = read_versions(self.config_path) if self.config_path.exists() else {}
        if records_plugins:
            versions |= describe_plugin_versions(config, versions)
        versions |= {name: version(name) for name in ("foxfleet", "torch", "numpy", "grpcio")}
        versions |= {"python": platform.python_version()} | ({"game": game_version} if game_version else {})
        with write_atomically(self.config_path) as file:
            file.write(format_config_yaml(config, versions).encode())


def has_win_rate(records: Iterable[Mapping[str, float]]) -> bool:
    return any("eval_win_rate" in record or "train_win_rate" in record for record in records)


def fill_win_rates(record: dict[str, float]) -> dict[str, float]:
    """Add a win rate of 0 to `record` for episodes that have none. Only for a task that is known to have wins.

    Many environments mention victory only when it happens, so episodes without any outcome were all lost.
    """
    for prefix in ("train", "eval"):
        if f"{prefix}_episodes" in record:
            record.setdefault(f"{prefix}_win_rate", 0.0)
    return record


def require_trusted_config_file(path: Path, settings: Mapping[str, Any]) -> None:
    """Raise if `path` is the config.yaml of someone else's run, and names code that the final `settings` keep."""
    directory = RunDirectory(path.parent)
    if path.name == directory.config_path.name and (
        directory.list_checkpoints() or directory.best_checkpoint_path.exists() or directory.metrics_path.exists()
    ):
        stored, config = directory.read_config(), resolve_config(settings)
        keys = [key for key in PLUGIN_KEYS if attrgetter(key)(stored) == attrgetter(key)(config)]
        require_trust(directory.read_run_id(), stored, keys=keys)


def write_json(path: Path, content: Any) -> None:
    with write_atomically(path) as file:
        file.write(json.dumps(content, indent=2).encode() + b"\n")


def validate_resumable_config(stored: Config, requested: Config) -> None:
    """Reject resuming, under the config `requested`, a run whose config was `stored`."""
    before, after = (flatten_settings(config.model_dump(mode="json")) for config in (stored, requested))
    changes = [
        f"{key} was {before.get(key)!r} and is now {after.get(key)!r}"
        for key in {**before, **after}
        if before.get(key) != after.get(key) and not key.startswith(RESUMABLE)
    ]
    if changes:
        raise FoxfleetError("cannot resume, because this would change the run's meaning:\n" + "\n".join(changes))
