"""Starting a new run from another run's weights."""

import logging
from pathlib import Path
from typing import Any

from torch import Tensor

from foxfleet_core.config.loading import flatten_settings
from foxfleet_core.config.schema import Config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.networks.factory import build_agent
from foxfleet_core.networks.stored_state import export_state, import_state
from foxfleet_core.networks.transfer import transfer_agent_weights
from foxfleet_core.run_directory import RunDirectory
from foxfleet_core.spec import EnvSpec
from foxfleet_learner.algorithms.base import Algorithm
from foxfleet_learner.storage.checkpoint import Checkpoint
from foxfleet_learner.storage.checkpoint_file import read_checkpoint, read_latest_checkpoint

log = logging.getLogger(__name__)

# What describes the source's data, not its networks. An optimizer is recognized by its buffer.
_RESTARTED_MODULES = ("bonuses", "return_scale", "value_normalizer")
_OPTIMIZER_BUFFER = "mean_square"
_AGENT_SETTINGS = ("agent.", "encoder_args", "explore", "fox.", "learner.standardise")

State = dict[str, Any]


def load_initial_weights(algorithm: Algorithm, spec: EnvSpec, config: Config) -> None:
    """Give `algorithm` the agent of `config.init_from`, and each of its other networks whose shapes are unchanged.

    The networks are built from `config`, so nothing that the source names is imported.
    """
    try:
        source = _read_source(Path(config.init_from or "").expanduser())
        source_modules = _split_modules(source.algorithm_state) | {"agent": _transfer_agent(source, spec, config)}
    except FoxfleetError as error:
        raise FoxfleetError(f"init_from: {error}") from None
    state, loaded_names = algorithm.export_state(), []
    for name, tensors in _split_modules(state).items():
        source_tensors = source_modules.get(name.removeprefix("target_"), {})
        is_network = name not in _RESTARTED_MODULES and _OPTIMIZER_BUFFER not in tensors
        if is_network and _list_shapes(source_tensors) == _list_shapes(tensors):
            state |= {f"{name}.{key}": value for key, value in source_tensors.items()}
            loaded_names.append(name)
    algorithm.import_state(state)
    log.info("initialized %s from step %d of %s", ", ".join(loaded_names), source.progress.env_steps, config.init_from)


def _read_source(path: Path) -> Checkpoint:
    source = read_checkpoint(path) if path.is_file() else read_latest_checkpoint(RunDirectory(path))
    if source is None:
        raise FoxfleetError(f"{path} is neither a checkpoint nor a run directory that has one")
    return source


def _transfer_agent(source: Checkpoint, spec: EnvSpec, config: Config) -> State:
    source_agent, agent = build_agent(source.spec, config), build_agent(spec, config)
    try:
        import_state(source_agent, source.algorithm_state, "agent.")
    except FoxfleetError as error:
        before, after = (flatten_settings(settings.model_dump(mode="json")) for settings in (source.config, config))
        keys = [key for key, value in before.items() if key.startswith(_AGENT_SETTINGS) and value != after.get(key)]
        changes = "; ".join(f"{key} was {before[key]!r} and is now {after.get(key)!r}" for key in keys)
        raise FoxfleetError(f"the agent network differs from the source's: {changes or error}") from None
    transfer_agent_weights(source_agent, source.spec, agent, spec)
    return export_state(agent)


def _split_modules(state: State) -> dict[str, State]:
    """Return the state of each top-level module, by the module's stored name."""
    modules: dict[str, State] = {}
    for key, value in state.items():
        name, dot, inner_key = key.partition(".")
        if dot:
            modules.setdefault(name, {})[inner_key] = value
    return modules


def _list_shapes(state: State) -> dict[str, object]:
    return {key: value.shape if isinstance(value, Tensor) else None for key, value in state.items()}
