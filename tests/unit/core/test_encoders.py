"""The convolutional and plug-in encoders, `auto`, and unshared agents."""

import re
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from pydantic import ValidationError

from foxfleet.api.onnx_export import export_onnx
from foxfleet_core.config.loading import format_config_yaml
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.networks.extractors import ImageNormalizer
from foxfleet_core.networks.factory import build_agent
from foxfleet_core.run_directory import RunDirectory
from foxfleet_core.trust import UntrustedCodeError
from foxfleet_learner.algorithms.factory import build_q_learning
from foxfleet_learner.algorithms.q_networks import NetworkInputs
from foxfleet_learner.kernels.recurrence import RecurrentPass
from support.factories import (
    CPU,
    ENTITY_SPEC,
    NORMALIZED,
    build_small_config,
    generate_batch,
    make_spec,
    randomize_weights,
)
from support.paths import REPOSITORY
from support.trained_models import build_random_model

IMAGE_SPEC = make_spec(observation_size=14 * 5 * 2 + 3, image_shape=(14, 5, 2))
PLUGIN = "agent.encoder=python:documented_encoder:TwoLayers encoder_args.width=9"
VARIANTS = pytest.mark.parametrize(
    ("spec", "assignments"),
    [
        (IMAGE_SPEC, "agent.encoder=cnn"),
        (make_spec(), PLUGIN),
        (make_spec(), "agent.shared=false"),
        (ENTITY_SPEC, "agent.shared=false agent.encoder=entity explore=none"),
    ],
)


@pytest.fixture(autouse=True)
def install_documented_encoder(tmp_path, monkeypatch):
    source = re.search(r"```python\n(class TwoLayers.*?)```", (REPOSITORY / "docs/algorithms.md").read_text(), re.S)[1]
    (tmp_path / "documented_encoder.py").write_text(f"from torch import nn\n{source}")
    monkeypatch.syspath_prepend(tmp_path)


class WrongSize(torch.nn.Linear):
    def __init__(self, spec, settings):
        super().__init__(spec.observation_size, 3)


@pytest.mark.parametrize(
    ("spec", "expected"), [(make_spec(), "mlp"), (ENTITY_SPEC, "entity"), (IMAGE_SPEC, "cnn")], ids=str
)
def test_auto_follows_layout(spec, expected):
    automatic, explicit = (
        build_agent(spec, build_small_config(f"agent.encoder={name}")) for name in ("auto", expected)
    )
    assert repr(automatic) == repr(explicit)


@VARIANTS
def test_steps_equal_whole_episodes(spec, assignments):
    config = build_small_config(f"{assignments} {NORMALIZED} agent.dueling=true")
    agent, batch = randomize_weights(build_agent(spec, config)), generate_batch(spec, config, [6, 3])
    last_actions = torch.where(torch.from_numpy(batch.is_step)[:, None], batch.field("actions").long(), -1).roll(1, 0)

    def compute_q_values(fields, is_step, unroll):
        return agent(agent.encoder.build_inputs(fields.observations, last_actions, None, torch.float32), unroll).q

    whole = RecurrentPass(compute_q_values, NetworkInputs, CPU, is_capturable=False)(batch)
    hidden = torch.zeros(1, spec.agents, config.agent.hidden)
    for row in range(7, 11):
        q, hidden, *_ = agent.step(batch.field("observations")[row, None], last_actions[row, None], hidden)
        torch.testing.assert_close(q[0], whole[row], atol=1e-4, rtol=1e-4)


@VARIANTS
def test_update_trains_every_parameter_and_state_round_trips(spec, assignments):
    config = build_small_config(f"{assignments} {NORMALIZED} agent.dueling=true explore=none")
    algorithm, restored = build_q_learning(spec, config, CPU), build_q_learning(spec, config, CPU)
    algorithm.update(generate_batch(spec, config, [9, 7, 8]))
    pairs = list(zip(algorithm.networks.agent.parameters(), restored.networks.agent.parameters(), strict=True))
    assert not any(torch.equal(*pair) for pair in pairs)
    restored.import_state(algorithm.export_state())
    assert all(torch.equal(*pair) for pair in pairs)


@VARIANTS
def test_onnx_export_matches_team_step(spec, assignments):
    trained = replace(
        build_random_model(build_small_config(f"{assignments} {NORMALIZED} agent.dueling=true"), spec), trust_code=True
    )
    generator, order = np.random.default_rng(0), np.array([2, 0, 1, 2])
    team = {
        "observation": generator.standard_normal((spec.agents, spec.observation_size), np.float32),
        "last_action": generator.integers(-1, spec.actions, size=spec.agents),
        "hidden": generator.standard_normal((spec.agents, 16), np.float32),
    }
    inputs = {name: values[order] for name, values in team.items()}
    session = onnxruntime.InferenceSession(export_onnx(trained).SerializeToString())
    [q] = session.run(["q"], inputs | {"agent": order, "available": np.ones((4, spec.actions), bool)})
    expected = trained.build_agent().step(*(torch.from_numpy(values)[None] for values in team.values())).q[0]
    np.testing.assert_allclose(q, expected[order], atol=1e-4)


def test_image_normalizer_removes_units_per_channel():
    observations = torch.rand(20, IMAGE_SPEC.observation_size, generator=torch.Generator().manual_seed(0))
    results = []
    for sample in (observations, 255 * observations - 40):
        normalizer = ImageNormalizer(IMAGE_SPEC)
        normalizer.observe(sample)
        results.append(normalizer(sample))
        assert len(normalizer.scale[: IMAGE_SPEC.image_size].unique()) == 2
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)


def test_image_must_be_declared_and_fit():
    with pytest.raises(FoxfleetError, match="has an image_shape"):
        build_agent(make_spec(), build_small_config("agent.encoder=cnn"))
    with pytest.raises(ValidationError, match="has 12 values, but observation_size is 5"):
        make_spec(image_shape=(2, 2, 3))


def test_plugin_output_of_wrong_size_is_rejected():
    agent = build_agent(make_spec(), build_small_config(f"agent.encoder=python:{__name__}:WrongSize"))
    with pytest.raises(FoxfleetError, match=r"WrongSize.forward returned shape \(3, 3\); expected .* \(3, 16\)"):
        agent.step(torch.zeros(1, 3, 5), torch.zeros(1, 3, dtype=torch.int64), torch.zeros(1, 3, 16))


def test_stored_plugin_encoder_needs_consent(tmp_path):
    config = build_small_config(f"env=switch4 {PLUGIN}")
    trained = replace(build_random_model(config), run_id="downloaded", trust_code=False)
    directory = RunDirectory(tmp_path)
    directory.config_path.write_text(format_config_yaml(config, {}))
    for open_run in (
        trained.build_agent,
        trained.open_env_runner(1, 0).__enter__,
        lambda: directory.resolve_config({}),
    ):
        with pytest.raises(UntrustedCodeError, match="TwoLayers"):
            open_run()
    named_again = {"agent": {"encoder": config.agent.encoder}, "encoder_args": {"width": 9}}
    assert directory.resolve_config(named_again) == config
