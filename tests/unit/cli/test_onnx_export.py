"""The ONNX export, run in onnxruntime against the network that it was traced from."""

import numpy as np
import onnxruntime
import pytest
import torch

import foxfleet
from foxfleet.api.onnx_export import export_onnx
from foxfleet_core.config.loading import expand_dotted_keys, resolve_config
from foxfleet_core.networks.encoders import MlpEncoder
from support.factories import ENTITY_SPEC, NORMALIZED, build_small_config, make_spec
from support.paths import REPOSITORY
from support.trained_models import OnnxAgent, assert_onnx_actions_match, build_random_model

PREDATOR_PREY = {"env": "predator-prey", "env_args": {"size": 5, "predators": 4, "prey": 2, "episode_limit": 12}}


def write_model(trained, directory):
    path = directory / "policy.onnx"
    path.write_bytes(export_onnx(trained).SerializeToString())
    return str(path)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"explore": "none", "agent.identity": False},
        {"fox.local_q": False},
        {"fox.formation_q": False},
        {"learner.standardise": True, "agent.layer_norm": True},
    ],
)
def test_export_matches_every_network_variant(settings, tmp_path):
    trained = build_random_model(resolve_config(PREDATOR_PREY, expand_dotted_keys(settings)))
    assert len(set(assert_onnx_actions_match(trained, write_model(trained, tmp_path), episode_count=8))) >= 3


@pytest.mark.parametrize("assignments", [NORMALIZED, "explore=none agent.identity=false"])
def test_export_has_documented_interface(assignments, capfd, recwarn):
    model = export_onnx(build_random_model(build_small_config(assignments), make_spec()))
    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content)
    assert [(node.name, node.type, node.shape) for node in session.get_inputs() + session.get_outputs()] == [
        ("agent", "tensor(int64)", ["rows"]),
        ("observation", "tensor(float)", ["rows", 5]),
        ("available", "tensor(bool)", ["rows", 4]),
        ("last_action", "tensor(int64)", ["rows"]),
        ("hidden", "tensor(float)", ["rows", 16]),
        ("action", "tensor(int64)", ["rows"]),
        ("next_hidden", "tensor(float)", ["rows", 16]),
        ("q", "tensor(float)", ["rows", 4]),
    ]
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (7, [13])
    assert session.get_modelmeta().custom_metadata_map == {"env": "python:test:env", "env_steps": "0", "agents": "3"}
    assert bytes(REPOSITORY) not in content and b".py" not in content
    assert capfd.readouterr() == ("", "") and not recwarn.list


@pytest.mark.parametrize(("agent_count", "action_count"), [(1, 2), (5, 4), (2, 65_535)])
def test_export_accepts_rows_in_any_order_and_is_linear_in_action_count(agent_count, action_count):
    trained = build_random_model(build_small_config(), make_spec(agent_count, action_count))
    content = export_onnx(trained).SerializeToString()
    assert len(content) < sum(tensor.nbytes for tensor in trained.weights.values()) + 100_000
    generator = np.random.default_rng(0)
    observations = generator.standard_normal((agent_count, 5), np.float32)
    agent_indices = generator.integers(agent_count, size=7)
    inputs = {
        "agent": agent_indices,
        "observation": observations[agent_indices],
        "available": np.ones((7, action_count), bool),
        "last_action": np.full(7, -1),
        "hidden": np.zeros((7, 16), np.float32),
    }
    [actions] = onnxruntime.InferenceSession(content).run(["action"], inputs)
    np.testing.assert_array_equal(actions, foxfleet.Policy(trained).act(observations)[agent_indices])


def test_export_rounds_observations_to_float16(tmp_path):
    path = write_model(build_random_model(build_small_config(), make_spec(dtype="float16")), tmp_path)
    raw, rounded = OnnxAgent(path, 1), OnnxAgent(path, 1)
    observation = np.random.default_rng(0).random(5)
    raw.act(observation, [1] * 4)
    rounded.act(observation.astype(np.float16), [1] * 4)
    np.testing.assert_array_equal(raw.hidden, rounded.hidden)


def test_export_rejects_trace_that_differs_from_network(monkeypatch):
    forward = MlpEncoder.forward
    # Tracing records a Python float as a constant.
    monkeypatch.setattr(MlpEncoder, "forward", lambda self, inputs: forward(self, inputs) * float(inputs.sum()))
    with pytest.raises(foxfleet.FoxfleetError, match="next_hidden differs"):
        export_onnx(build_random_model(build_small_config(), make_spec()))


@pytest.mark.parametrize("assignments", [NORMALIZED, "explore=none agent.identity=false"])
def test_export_matches_entity_network(assignments):
    trained = build_random_model(build_small_config(f"agent.encoder=entity {assignments}"), ENTITY_SPEC)
    generator = np.random.default_rng(0)
    inputs = {
        "agent": generator.integers(ENTITY_SPEC.agents, size=7),
        "observation": generator.standard_normal((7, ENTITY_SPEC.observation_size), np.float32),
        "last_action": generator.integers(-1, ENTITY_SPEC.actions, size=7),
        "hidden": generator.standard_normal((7, 16), np.float32),
    }
    inputs["observation"][:3, :10] = 0
    session = onnxruntime.InferenceSession(export_onnx(trained).SerializeToString())
    [q] = session.run(["q"], inputs | {"available": np.ones((7, ENTITY_SPEC.actions), bool)})
    agent_indices, *tensors = map(torch.from_numpy, inputs.values())
    expected = trained.build_agent().step(*(tensor[None] for tensor in tensors), agent_indices).q[0]
    np.testing.assert_allclose(q, expected.detach(), atol=1e-4)
