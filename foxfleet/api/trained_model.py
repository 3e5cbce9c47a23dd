"""Loading a checkpoint's networks for inference."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from foxfleet.api.env_overrides import apply_env_overrides, is_same_code, parse_env_overrides
from foxfleet.api.runs import Run
from foxfleet_actor.env_runner import EnvRunner, build_env_runner
from foxfleet_core.config.schema import Config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.networks.agent import AgentNetwork
from foxfleet_core.networks.factory import build_agent
from foxfleet_core.networks.stored_state import import_state
from foxfleet_core.networks.transfer import transfer_agent_weights
from foxfleet_core.run_directory import RunDirectory, has_win_rate
from foxfleet_core.spec import EnvSpec
from foxfleet_core.trust import require_trust
from foxfleet_learner.mixers import build_mixer
from foxfleet_learner.mixers.base import Mixer
from foxfleet_learner.storage.checkpoint_file import read_checkpoint, read_latest_checkpoint

RunLike = Run | str | os.PathLike[str]

# The last element of the seed path. Actors use 0 and 1, so these episodes are independent of theirs.
_HELD_OUT_SEED_KEY = 2


@dataclass(frozen=True)
class TrainedModel:
    config: Config
    spec: EnvSpec
    env_steps: int
    weights: dict[str, Tensor]
    run_id: str = ""
    trust_code: bool = False
    has_outcomes: bool = False
    """Whether the env reported a win or a loss during the run."""
    stored_config: Config | None = None
    """The checkpoint's config, if `override_env` changed the task in `config`. `spec` remains the checkpoint's."""

    def override_env(self, settings: Mapping[str, Any]) -> TrainedModel:
        """Return this model on the task that `settings` select with `env`, `env_args` and `actor.games`."""
        overrides = parse_env_overrides(settings)
        config = apply_env_overrides(self.config, overrides)
        # Naming the env and all of its arguments is consent to call it.
        keeps_code = is_same_code(self.config.env, config.env)
        if "env" not in overrides or (keeps_code and config.env_args != overrides.get("env_args", {})):
            self.require_trust("env")
        if "env" not in overrides and config.env_args == self.config.env_args:
            return replace(self, config=config)
        has_outcomes = self.has_outcomes and keeps_code
        return replace(self, config=config, stored_config=self.stored_config or self.config, has_outcomes=has_outcomes)

    def require_trust(self, key: str) -> None:
        """Raise unless the code that the setting `key` names, if any, may be run."""
        is_checked = key == "env" and self.stored_config is not None  # By `override_env`.
        if not self.trust_code and not is_checked:
            require_trust(self.run_id, self.stored_config or self.config, keys=[key])

    def build_agent(self) -> AgentNetwork:
        self.require_trust("agent.encoder")
        with torch.random.fork_rng(devices=[]):  # Initialization would advance the caller's generator.
            return self._load_weights(build_agent(self.spec, self.config), "agent.")

    def build_mixer(self) -> Mixer:
        self.require_trust("mixer")
        return self._load_weights(build_mixer(self.spec, self.config), "mixer.")

    @contextmanager
    def open_env_runner(self, num_envs: int, seed: int) -> Iterator[EnvRunner]:
        """Yield `num_envs` envs with the trained policy. For any `seed`, their seeds differ from the actors'."""
        self.require_trust("env")
        self.require_trust("agent.encoder")
        # Repeated random actions are an aid to training, and not part of an epsilon-greedy policy.
        config = self.config.model_copy(update={"epsilon": self.config.epsilon.model_copy(update={"hold": 1})})
        runner = build_env_runner(config, num_envs=num_envs, seed_path=(seed, _HELD_OUT_SEED_KEY))
        with closing(runner.env):
            if self.stored_config is not None:
                transfer_agent_weights(self.build_agent(), self.spec, runner.policy.network, runner.env.spec)
                runner.policy.network.requires_grad_(False)
            elif self.spec.accepts(runner.env.spec.model_copy(update={"version": self.spec.version})):
                self._load_weights(runner.policy.network, "agent.")
            else:
                raise FoxfleetError(f"the env's spec ({runner.env.spec}) differs from the run's ({self.spec})")
            yield runner

    def _load_weights[M: nn.Module](self, module: M, prefix: str) -> M:
        import_state(module, self.weights, prefix)
        return module.requires_grad_(False)


def load_trained_model(run: RunLike, checkpoint: str | int = "latest", *, trust_code: bool = False) -> TrainedModel:
    """Load `run`, a run directory or a checkpoint file. `checkpoint` is `latest`, `best` or a checkpoint's step."""
    path = run.path if isinstance(run, Run) else Path(run)
    if path.is_file() and checkpoint != "latest":
        raise FoxfleetError(f"{path} is a checkpoint file; to select checkpoint {checkpoint!r}, pass the run directory")
    if path.is_file():
        stored = read_checkpoint(path)
    elif checkpoint != "latest":
        stored = read_checkpoint(_find_checkpoint_path(RunDirectory(path), str(checkpoint)))
    elif (latest := read_latest_checkpoint(RunDirectory(path))) is not None:
        stored = latest
    else:
        raise FoxfleetError(f"{path} contains no checkpoint")
    weights = {name: value for name, value in stored.algorithm_state.items() if name.startswith(("agent.", "mixer."))}
    records = [stored.latest_evaluation]
    with suppress(FoxfleetError):  # A checkpoint file is usable without its run directory.
        records += Run(path).metrics
    env_steps = stored.progress.env_steps
    return TrainedModel(
        stored.config, stored.spec, env_steps, weights, stored.run_id, trust_code, has_win_rate(records)
    )


def _find_checkpoint_path(directory: RunDirectory, checkpoint: str) -> Path:
    paths = {path.stem.rpartition("-")[2]: path for path in directory.list_checkpoints()}
    paths |= {"best": directory.best_checkpoint_path} if directory.best_checkpoint_path.exists() else {}
    if not paths:
        raise FoxfleetError(f"{directory.path} contains no checkpoint")
    if (file := paths.get(checkpoint.replace(",", ""))) is None:
        raise FoxfleetError(f"{directory.path} has no checkpoint {checkpoint!r}; it has {', '.join(paths)} and latest")
    return file
