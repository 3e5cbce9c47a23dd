"""`init_from`: which weights and settings a new run takes from its source."""

import pytest
import torch

from foxfleet.launch import run_directories
from foxfleet.launch.transfer import inherit_settings
from foxfleet_core.config.loading import resolve_config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.run_directory import RunDirectory
from foxfleet_core.spec import EntityGroup
from foxfleet_core.trust import UntrustedCodeError
from foxfleet_learner.algorithms.factory import build_algorithm
from foxfleet_learner.storage.checkpoint import Checkpoint, Progress
from foxfleet_learner.storage.checkpoint_file import serialize_checkpoint
from foxfleet_learner.storage.initial_weights import load_initial_weights
from support.factories import CPU, ENTITY_SPEC, build_small_config, make_spec, randomize_weights

LARGER_SPEC = make_spec(
    agents=4,
    actions=7,
    observation_size=21,
    state_size=9,
    entities=[EntityGroup(start=1, count=3, size=2), EntityGroup(start=7, count=4, size=3, first_action=2)],
)


def write_run(path, config, state=None):
    directory = RunDirectory(path)
    directory.write_config(config)
    checkpoint = Checkpoint(
        run_id="a", config=config, spec=ENTITY_SPEC, progress=Progress(), algorithm_state=state or {}
    )
    serialize_checkpoint(checkpoint).write(directory.allocate_checkpoint_path(0))
    return directory


def build_initialized_state(path, spec, assignments):
    config = build_small_config(f"{assignments} seed=1 init_from={path}")
    load_initial_weights(algorithm := build_algorithm(spec, config, CPU), spec, config)
    return algorithm.export_state()


@pytest.mark.parametrize(("algorithm", "value_network"), [("q-learning", "mixer."), ("mappo", "critic.")])
def test_networks_are_copied_where_they_fit_and_training_state_is_not(tmp_path, algorithm, value_network):
    assignments = f"algorithm={algorithm} agent.encoder=entity explore=fox learner.standardise=true"
    config = build_small_config(assignments)
    source = randomize_weights(build_algorithm(ENTITY_SPEC, config, CPU))
    source.update_count, source_state = 9, source.export_state()
    optimizer_keys = [key for key in source_state if key.endswith(".mean_square")]
    for key in optimizer_keys:
        source_state[key].fill_(1)
    write_run(tmp_path, config, source.export_state())

    state = build_initialized_state(tmp_path, ENTITY_SPEC, assignments)
    for key, value in state.items():
        if (source_key := key.removeprefix("target_")).startswith(("agent.", value_network)):
            assert value.equal(source_state[source_key]), key
    assert state["_extra_state"]["updates"] == 0 and not any(state[key].any() for key in optimizer_keys)

    state = build_initialized_state(tmp_path, LARGER_SPEC, assignments)
    assert state["agent.gru.weight_hh_l0"].equal(source_state["agent.gru.weight_hh_l0"])
    value_keys = [key for key in state if key.startswith(value_network) and key.endswith("weight")]
    assert value_keys and not any(torch.equal(state[key], source_state[key]) for key in value_keys)


def test_network_that_does_not_fit_is_rejected_with_cause(tmp_path):
    config = build_small_config("agent.encoder=mlp")
    write_run(tmp_path, config, build_algorithm(ENTITY_SPEC, config, CPU).export_state())
    with pytest.raises(FoxfleetError, match=r"init_from: .*agent\.hidden was 16 and is now 8"):
        build_initialized_state(tmp_path, ENTITY_SPEC, "agent.encoder=mlp agent.hidden=8")
    with pytest.raises(FoxfleetError, match=r"init_from: .*observation_size is 21, not 16"):
        build_initialized_state(tmp_path, LARGER_SPEC, "agent.encoder=mlp")
    with pytest.raises(FoxfleetError, match="neither a checkpoint nor a run directory"):
        inherit_settings({"init_from": str(tmp_path / "absent")}, trust_code=False)


def test_settings_are_inherited_unless_they_belong_to_replaced_code(tmp_path):
    stored = {"env": "smax:3m", "env_args": {"reward": "dense"}, "mixer": "qscan", "mixing": {"subteam_size": 2}}
    directory = write_run(tmp_path, resolve_config(stored, {"agent": {"hidden": 24}, "seed": 5, "steps": 77}))
    for source in (tmp_path, directory.list_checkpoints()[0]):
        config = resolve_config(inherit_settings({"init_from": str(source), "env": "smax:8m"}, trust_code=False))
        assert (config.env_args, config.mixer, config.agent.hidden, config.seed) == (
            {"reward": "dense"},
            "qscan",
            24,
            0,
        )
    settings = {"init_from": str(tmp_path), "env": "switch4", "mixer": "vdn"}
    config = resolve_config(inherit_settings(settings, trust_code=False))
    assert (config.env_args, config.mixing.subteam_size, config.agent.hidden) == ({}, None, 24)


def test_inherited_code_needs_consent(tmp_path):
    write_run(tmp_path, resolve_config({"env": "python:arena:build", "env_args": {"command": "x"}}))
    settings = {"init_from": str(tmp_path)}
    for overrides in ({}, {"env": "python:arena:build"}, {"env": "python:arena:other"}):
        with pytest.raises(UntrustedCodeError):
            inherit_settings(settings | overrides, trust_code=False)
    assert inherit_settings(settings | {"env": "python:mine:build"}, trust_code=False)["env_args"] == {}
    assert inherit_settings(settings, trust_code=True)["env_args"] == {"command": "x"}


@pytest.mark.parametrize(("algorithm", "unused_key"), [("mappo", "learner.learning_rate"), ("iql", "ppo.epochs")])
def test_new_run_warns_of_setting_that_its_algorithm_ignores(tmp_path, caplog, algorithm, unused_key):
    settings = {
        "algorithm": algorithm,
        "steps": 999,
        "learner": {"learning_rate": 0.3, "gamma": 0.5},
        "ppo": {"epochs": 9},
    }
    with run_directories.create_run(tmp_path, settings):
        assert [message.partition(";")[0] for message in caplog.messages] == [
            f"algorithm {algorithm} does not use {unused_key}"
        ]
