import re

import pytest

from foxfleet_core.config.loading import (
    flatten_settings,
    format_config_yaml,
    parse_assignments,
    read_settings,
    resolve_config,
)
from foxfleet_core.config.schema import Config
from foxfleet_core.config.spelling import ARGUMENT_KEYS
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.run_directory import RunDirectory
from support.paths import REPOSITORY

REFERENCE_YAML = "env: matrix\nmixer: qmix\nsteps: 2000000\nlearner:\n  learning_rate: 0.0005\n"


def load_config(tmp_path, content):
    path = tmp_path / "mes réglages 1.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve_config(read_settings(path))


@pytest.mark.parametrize(
    "content",
    [
        REFERENCE_YAML.encode("utf-8-sig"),
        REFERENCE_YAML.encode("utf-16"),
        REFERENCE_YAML.replace("\n", "\r\n"),
        REFERENCE_YAML.replace("0.0005", "5e-4"),
        REFERENCE_YAML.replace("2000000", "2e6"),
        REFERENCE_YAML.replace("2000000", "2_000_000"),
        REFERENCE_YAML.replace("qmix", "QMIX"),
        f"# réglages\n---\n{REFERENCE_YAML}\n\n",
    ],
)
def test_equivalent_encodings_and_spellings_load_equally(tmp_path, content):
    assert load_config(tmp_path, content) == load_config(tmp_path, REFERENCE_YAML)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("mixr: vdn", "mixr: no such setting; did you mean 'mixer'?"),
        ("learner: {gama: 0.9}", "learner.gama: no such setting; did you mean 'gamma'?"),
        ("mixer: qmx", "mixer: 'qmx' is not known; did you mean 'qmix'?"),
        ("steps: 1\nsteps: 2", 'duplicate key "steps"'),
        ("steps: 2.5", "steps: input should be a valid integer"),
        ("learner: {gamma: 1.5}", "learner.gamma: input should be less than or equal to 1, not 1.5"),
        ("learner: {learning_rate: .nan}", "learner.learning_rate: input should be a finite number"),
        ("replay: {lead_steps: 0}", "replay.lead_steps: input should be greater than or equal to 1"),
        ("replay: {episodes: 4}\nlearner: {batch_episodes: 5}", "the learner would never receive its first batch"),
        ("mixing: {subteam_size: 2}", "applies to the mixer qscan"),
        ("- env", "must hold `key: value` lines"),
        ("\n", "must hold `key: value` lines"),
        ("env: [", "is not valid YAML"),
        ("env: !!python/object/apply:os.getcwd []", "is not valid YAML"),
        ("#" * 2**20 + "\n", "larger than 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_config_error_names_cause(tmp_path, content, message):
    with pytest.raises(FoxfleetError, match=re.escape(message)):
        load_config(tmp_path, content)


def test_later_layers_override_per_key():
    config = resolve_config(
        {"env": "grf:academy_corner", "preset": "paper", "learner": {"gamma": 0.5, "td_lambda": 0.5}},
        parse_assignments(["learner.gamma=0.7", "env_args.reward=scoring", "replay.memory=2GiB"]),
    )
    assert (config.learner.gamma, config.learner.td_lambda, config.learner.optimiser) == (0.7, 0.5, "rmsprop")
    assert (config.env_args, config.replay.memory) == ({"reward": "scoring"}, 2**31)


@pytest.mark.parametrize(
    ("env", "published"),
    [
        ("smac:2m_vs_1z", (0.1, 0.01, 3, "nonpositive", 32)),
        ("smac:3m", (0.02, 0.02, 1, "nonpositive", 32)),
        ("smax:8m", (0.02, 0.02, 1, "nonpositive", 32)),
        ("smac:2s3z", (0.01, 0.01, 3, "nonpositive", 32)),
        ("grf:academy_corner", (0.01, 0.01, 3, "running-error", 8)),
    ],
)
def test_paper_preset_has_published_values(env, published):
    config = resolve_config({"env": env, "preset": "paper"})
    fox, batch = config.fox, config.learner.batch_episodes
    assert (fox.count_weight, fox.awareness_weight, fox.decimals, fox.normalise, batch) == published
    assert (config.replay.ratio, config.agent.hidden, fox.hidden, fox.latent) == (batch, 64, 128, 64)


@pytest.mark.parametrize(
    "env", ["switch4", "predator-prey", "smax:8m", "grf:academy_3_vs_1_with_keeper", "pettingzoo:a"]
)
def test_paper_preset_overrides_tuned_learner_and_exploration_values(env):
    config, untuned = (resolve_config({"env": name, "preset": "paper"}) for name in (env, "python:a:b"))
    assert (config.agent, config.epsilon, config.mixing) == (untuned.agent, untuned.epsilon, untuned.mixing)
    assert config.learner.model_copy(update={"batch_episodes": 32}) == untuned.learner


def test_config_round_trips_through_yaml(tmp_path):
    config = resolve_config({"env": "matrix", "env_args": {"payoff": [[1, 2]], "text": "no: 1e3"}, "preset": "paper"})
    assert load_config(tmp_path, format_config_yaml(config, {"foxfleet": "1"})) == config


def test_resume_accepts_new_steps_and_rejects_new_gamma(tmp_path):
    run_directory = RunDirectory(tmp_path)
    run_directory.write_config(resolve_config({"env": "matrix", "seed": 4}))
    assert run_directory.resolve_config({"steps": 10**7, "eval": {"episodes": 7}}).seed == 4
    with pytest.raises(FoxfleetError, match=r"learner\.gamma was 0\.99 and is now 0\.5"):
        run_directory.resolve_config({"learner": {"gamma": 0.5}})


@pytest.mark.parametrize("env", ["switch4", "smax:3m", "grf:academy_corner"])
def test_stored_run_uses_base_default_for_missing_setting(tmp_path, env):
    (tmp_path / "config.yaml").write_text(f"env: {env}\n")
    assert RunDirectory(tmp_path).resolve_config({}) == Config(env=env) != resolve_config({"env": env})


def test_every_setting_is_documented():
    page = (REPOSITORY / "docs/configuration.md").read_text()
    documented = set(re.findall(r"^\| `([\w.]+)` \|", page.partition("\n## Settings\n")[2], re.M))
    assert set(flatten_settings(Config().model_dump())) | set(ARGUMENT_KEYS) == documented


@pytest.mark.parametrize(
    ("steps", "epsilon_steps", "learning_rate"), [(1, 1, 6e-3), (25_000, 6250, 4e-3), (10**7, 25_000, 2e-3)]
)
def test_schedules_follow_steps_on_every_map(steps, epsilon_steps, learning_rate):
    configs = [resolve_config({"env": env, "steps": steps}) for env in ("smax:3m", "smax:2s3z", "python:a:b")]
    assert {(config.learner.decay_steps, config.epsilon.steps) for config in configs} == {(steps, epsilon_steps)}
    assert len({config.learner for config in configs}) == 1 and configs[0].learner.learning_rate == learning_rate
