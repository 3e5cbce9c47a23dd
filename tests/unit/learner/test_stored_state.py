"""The algorithm's stored state: its keys, shapes and parameter order, and restoring it from a checkpoint file."""

import json

import pytest
import torch

from foxfleet_core.networks.stored_state import export_state
from foxfleet_learner.algorithms.factory import build_q_learning
from foxfleet_learner.storage.checkpoint import Checkpoint, Progress
from foxfleet_learner.storage.checkpoint_file import read_checkpoint, serialize_checkpoint
from support.factories import CPU, NORMALIZED, build_small_config, generate_batch, make_spec, randomize_weights
from support.paths import FIXTURES

# Recorded from foxfleet 0.1.0 with make_spec() and NORMALIZED. Existing checkpoints depend on it: do not regenerate it.
LAYOUT = json.loads((FIXTURES / "stored-state-format-1.json").read_text())


def describe_entry(value):
    return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}" if torch.is_tensor(value) else sorted(value)


def list_parameter_keys(algorithm, optimizer):
    keys = {value.data_ptr(): key for key, value in algorithm.export_state().items() if torch.is_tensor(value)}
    return [keys[parameter.data_ptr()] for parameter in optimizer._trained_parameters]


def assert_identical(actual, expected, path="state"):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), path
        for key, value in expected.items():
            assert_identical(actual[key], value, f"{path}.{key}")
    elif torch.is_tensor(expected):
        assert actual.dtype == expected.dtype and actual.equal(expected), path
    else:
        assert actual == expected, path


def assert_same_state(actual, expected):
    assert_identical(actual.state_dict(), expected.state_dict())
    # state_dict omits non-persistent buffers.
    assert_identical(dict(actual.named_buffers()), dict(expected.named_buffers()))


def train_on(algorithm, batches):
    for batch in batches:
        algorithm.observe_steps({name: values[1:] for name, values in batch.host_fields.items()})
        algorithm.update(batch)


@pytest.mark.parametrize("explore", LAYOUT["exploration"])
@pytest.mark.parametrize("mixer", LAYOUT["mixers"])
def test_stored_keys_shapes_and_parameter_order_match_format_1(mixer, explore):
    algorithm = build_q_learning(make_spec(), build_small_config(f"explore={explore} mixer={mixer} {NORMALIZED}"), CPU)
    mixer_layout, method_layout, state = (
        LAYOUT["mixers"][mixer],
        LAYOUT["exploration"][explore],
        algorithm.export_state(),
    )
    expected, td_keys = method_layout["state"] | mixer_layout["state"], method_layout["td"] + mixer_layout["td"]
    policy = {key: value for key, value in expected.items() if key.startswith(("agent.", "mixer."))}
    expected |= {f"target_{key}": value for key, value in policy.items()}
    expected["optimiser.mean"] = expected["optimiser.mean_square"] = (
        f"float32[{sum(state[key].numel() for key in td_keys)}]"
    )

    assert {key: describe_entry(value) for key, value in state.items()} == expected
    assert algorithm.export_policy_state().keys() == policy.keys()
    assert list_parameter_keys(algorithm, algorithm.optimizer) == td_keys
    if explore == "fox":
        assert list_parameter_keys(algorithm, algorithm.bonuses["awareness"].optimizer) == method_layout["fnet"]


def test_renamed_attribute_requires_stored_names_entry(monkeypatch):
    mixer = build_q_learning(make_spec(), build_small_config("mixer=qmix explore=none"), CPU).networks.mixer
    expected = export_state(mixer)
    mixer.renamed = mixer.output_bias
    del mixer.output_bias
    with pytest.raises(AssertionError, match="stored_names lacks 'renamed'"):
        export_state(mixer)
    monkeypatch.setitem(type(mixer).stored_names, "renamed", "output_bias")
    assert_identical(export_state(mixer), expected)


@pytest.mark.parametrize("agent_count", [1, 2, 4])
@pytest.mark.parametrize("explore", LAYOUT["exploration"])
@pytest.mark.parametrize("mixer", ["vdn", "qmix", "qplex", "qpair", "qscan"])
def test_restored_state_is_identical_before_and_after_further_updates(tmp_path, mixer, explore, agent_count):
    spec, path = make_spec(agent_count), tmp_path / "checkpoint.safetensors"
    config = build_small_config(
        f"mixer={mixer} explore={explore} learner.target_updates=2 learner.offset_rate=0.1 {NORMALIZED}"
    )
    batches = [generate_batch(spec, config, [6, 2, 9], seed) for seed in range(6)]
    original, restored = build_q_learning(spec, config, CPU), randomize_weights(build_q_learning(spec, config, CPU))
    train_on(original, batches[:3])
    train_on(restored, batches[5:])  # Gives import_state different buffers and counters to overwrite.

    checkpoint = Checkpoint(
        run_id="test", config=config, spec=spec, progress=Progress(), algorithm_state=original.export_state()
    )
    serialize_checkpoint(checkpoint).write(path)
    restored.import_state(read_checkpoint(path).algorithm_state)
    assert_same_state(restored, original)

    for algorithm in (original, restored):
        train_on(algorithm, batches[3:])
    assert original.has_finite_weights() and restored.update_count == 6
    assert_same_state(restored, original)
