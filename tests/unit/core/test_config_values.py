"""Values reach their consumers as typed; ambiguous spellings and oversized inputs are rejected."""

import json
import math
import re
from datetime import UTC, date, timedelta, timezone
from enum import IntEnum
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from foxfleet.cli.options import load_user_settings
from foxfleet.sweeps.plan import plan_runs
from foxfleet_core.config.loading import (
    format_config_yaml,
    parse_assignments,
    read_settings,
    read_versions,
    resolve_config,
)
from foxfleet_core.config.schema import Config
from foxfleet_core.config.settings import validate_settings
from foxfleet_core.config.yaml_io import format_yaml
from foxfleet_core.errors import FoxfleetError

LOOKALIKES = [
    "no",
    "Yes",
    "off",
    "None",
    "inf",
    "1,000",
    "250.000",
    "1.000.000",
    "(1,2)",
    "#fff",
    "a:",
    "<<",
    "=",
    "1e3",
]
TEXT = st.text(max_size=8) | st.sampled_from(LOOKALIKES)
KEYS = TEXT | st.integers() | st.booleans() | st.none() | st.dates() | st.tuples(st.integers(), TEXT)
TIME_ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=-5, minutes=-30))])
SCALARS = (
    KEYS
    | st.sampled_from([math.inf, -math.inf, math.nan, -0.0, 1e-7, 1e22, 250.125, 2**70, Path("my maps/no")])
    | st.binary(max_size=80)
    | st.datetimes(timezones=TIME_ZONES).map(lambda value: value.replace(year=2024, fold=0))
)
VALUES = st.recursive(
    SCALARS,
    lambda values: st.lists(values, max_size=3) | st.tuples(values) | st.dictionaries(KEYS, values, max_size=3),
    max_leaves=6,
)


def write_file(directory, content):
    path = directory / "config.yaml"
    path.write_text(content, encoding="utf-8")
    return path


def describe_value(value):
    """Equal only for values of the same types, unlike `==`, and also for NaN."""
    if isinstance(value, dict):
        return dict, [describe_value(item) for item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [describe_value(item) for item in value]
    return type(value), value if isinstance(value, set) else str(value)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(value=VALUES)
@example(value={0: 1, "0": 2})
@example(value=[{1, "a", (2, 3)}, set(), (), {}, *LOOKALIKES])
def test_arguments_survive_every_serialization(tmp_path_factory, value):
    directory = tmp_path_factory.getbasetemp()
    plugins = {"mixer": "python:a:B", "explore": "python:a:C"}
    config = resolve_config(plugins, {key: {"x": value} for key in ("env_args", "mixer_args", "explore_args")})
    copies = [
        config,
        Config.model_validate_json(config.model_dump_json()),
        validate_settings(Config, json.loads(json.dumps(config.model_dump(mode="json"), allow_nan=False))),
        resolve_config(read_settings(write_file(directory, format_config_yaml(config, {"foxfleet": "1"})))),
        resolve_config(read_settings(write_file(directory, format_yaml(config.model_dump(mode="json"))))),
    ]
    for copy in copies:
        for arguments in (copy.env_args, copy.mixer_args, copy.explore_args):
            assert describe_value(arguments["x"]) == describe_value(value)


def test_plain_values_are_not_encoded():
    config = resolve_config({"env_args": {"plain": {"a": [1, 0.5, None, "b"]}, "pay": {0: 1}, "cap": math.inf}})
    expected = {"plain": {"a": [1, 0.5, None, "b"]}, "pay": "!yaml {0: 1}", "cap": "!yaml .inf"}
    assert config.model_dump(mode="json")["env_args"] == expected
    assert "  pay:\n    0: 1\n  cap: .inf\n" in format_config_yaml(config, {})


def test_numpy_scalars_become_python_scalars():
    config = resolve_config({"env_args": {"x": [np.int64(3), np.float32(0.5), np.True_, {np.int8(1): np.str_("a")}]}})
    assert describe_value(config.env_args["x"]) == describe_value([3, 0.5, True, {1: "a"}])


@pytest.mark.parametrize("value", [object(), np.zeros(2), len, IntEnum("Level", "EASY").EASY, range(3), 1j])
def test_unsupported_argument_type_is_rejected(value):
    with pytest.raises(FoxfleetError, match=f"env_args: x holds .* of type {type(value).__name__}"):
        resolve_config({"env_args": {"x": [value]}})


@pytest.fixture(params=["file", "assignment", "grid", "variant"])
def parse_setting(request, tmp_path):
    """Return a function that builds a Config from one key and its text, through one of the input routes."""

    def parse(key, text):
        if request.param == "assignment":
            return resolve_config(parse_assignments([f"{key}={text}"]))
        if request.param == "file":
            return resolve_config(read_settings(write_file(tmp_path, f"{key}: {text}\n")))
        template = "grid:\n  {}:\n  - {}\n" if request.param == "grid" else "variants:\n  a:\n    {}: {}\n"
        return plan_runs(read_settings(write_file(tmp_path, template.format(key, text))))[0].config

    return parse


def test_unambiguous_spellings_are_accepted(parse_setting):
    cases = [
        ("env_args.x", "no", False),
        ("env_args.x", "[YES, {on: No}]", [True, {"on": False}]),
        ("env_args.x", "'no'", "no"),
        ("env_args.x", "!!str no", "no"),
        ("env_args.x", "none", "none"),
        ("env_args.x", "1.250", 1.25),
        ("env_args.x", "[100,200]", [100, 200]),
        ("env_args.x", "192.168.100.100", "192.168.100.100"),
        ("env_args.x", "2024-02-03", date(2024, 2, 3)),
        ("env_args.x", "{a.b: 1}", {"a.b": 1}),
        ("agent.identity", "off", False),
        ("steps", "1,000,000", 10**6),
        ("steps", "1.000.000", 10**6),
        ("steps", "250 000", 250_000),
        ("learner.gamma", "1.000", 1.0),
        ("replay.memory", "4 096 MiB", 2**32),
        ("replay.memory", "1.5 GiB", 3 * 2**29),
        ("replay.memory", "4e9", 4 * 10**9),
        ("env", "Switch4", "switch4"),
        ("env", "Predator_Prey", "predator-prey"),
        ("env", "SMAC:MMM2", "smac:MMM2"),
    ]
    for key, text, expected in cases:
        value = parse_setting(key, text).model_dump()
        for name in key.split("."):
            value = value[name]
        assert describe_value(value) == describe_value(expected), (key, text)


def test_ambiguous_spellings_are_rejected(parse_setting):
    cases = [
        ("steps", "250.000", "250.000 is ambiguous.*write 250000 or 250$"),
        ("steps", "'250.000'", "write 250000 or 250$"),
        ("steps", "250,000", "write 250000 or 250$"),
        ("steps", "true", "expected a number"),
        ("learner.decay_steps", "1.000", "write 1000 or 1$"),
        ("checkpoint.every_seconds", "3.600", "write 3600 or 3.6$"),
        ("learner.gamma", "0,99", "write 0.99"),
        ("replay.memory", "4,096 MiB", "write 4096 or 4.0960$"),
        ("replay.memory", "1,5 GiB", "write 1.5"),
        ("replay.memory", "4 GiB 512 MiB", "is not a size"),
        ("replay.memory", "2.5", "is not a size"),
        ("env_args.x", "1.000", "write 1000 or 1$"),
        ("env_args.x", "1,000", "without thousands separators"),
        ("env_args.x", "off", 'write false, or "off"'),
        ("env_args.x", "None", "write null"),
        ("env_args.x", "-inf", "write -.inf"),
        ("env_args.x", "(3, 4)", "square brackets"),
        ("env_args.x", "[250,000]", "write 250000 for one number"),
        ("env_args.x", "[1,500, 2,500]", "write 1500 for one number"),
        ("env_args.x", "{a: 1,000}", "without commas"),
        ("env_args.x", "{a:1}", "space after the colon"),
        ("env_args.x.0", "1", "0 is ambiguous in a dotted key"),
    ]
    for key, text, message in cases:
        with pytest.raises(FoxfleetError, match=f"{key}: .*{message}"):
            parse_setting(key, text)


def test_flags_are_parsed_like_assignments():
    assert resolve_config(load_user_settings(None, None, steps="1,000,000", env="Switch4")) == resolve_config(
        {"steps": 10**6}
    )
    with pytest.raises(FoxfleetError, match="write 250000 or 250"):
        resolve_config(load_user_settings(None, None, steps="250.000"))


@pytest.mark.parametrize("text", ["#fff", "room #2"])
def test_assignment_with_comment_is_rejected(text):
    with pytest.raises(FoxfleetError, match="starts a YAML comment"):
        parse_assignments([f"env_args.x={text}"])
    assert parse_assignments([f"env_args.x='{text}'"]) == {"env_args": {"x": text}}


def test_config_stored_by_first_release_keeps_unquoted_strings(tmp_path):
    path = write_file(tmp_path, "env_args:\n  x: no\n  y: off\n  a.b: 1,000\nversions:\n  foxfleet: 0.1.0\n")
    config = validate_settings(Config, read_settings(path))
    assert config.env_args == {"x": "no", "y": "off", "a.b": "1,000"}
    text = format_config_yaml(config, read_versions(path))
    assert validate_settings(Config, read_settings(write_file(tmp_path, text))) == config
    assert read_versions(path) == {"foxfleet": "0.1.0"}
    assert read_settings(write_file(tmp_path, text.replace('"no"', "no")))["env_args"]["x"] is False


def test_dotted_keys_merge_with_sections(tmp_path):
    path = write_file(
        tmp_path, "learner.gamma: 0.5\nlearner: {td_lambda: 0}\nfox:\nenv_args: {a.b: 1}\nenv_args.c.d: 2"
    )
    expected = {"learner": {"gamma": 0.5, "td_lambda": 0}, "env_args": {"a.b": 1, "c": {"d": 2}}}
    assert resolve_config(read_settings(path)) == resolve_config(expected)
    with pytest.raises(FoxfleetError, match=r"learner\.gamma is set twice"):
        read_settings(write_file(tmp_path, "learner.gamma: 0.5\nlearner: {gamma: 0.6}"))
    with pytest.raises(FoxfleetError, match=r"learner\.gamma is set twice"):
        plan_runs({"grid": {"learner.gamma": [0.5], "learner": {"gamma": [0.6]}}})


def build_alias_chain(first, template, length):
    levels = [f"&n{index + 1} {template.replace('@', f'*n{index}')}" for index in range(length)]
    return f"[&n0 {first}, {', '.join(levels)}]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (build_alias_chain("1", "[@, @, @, @]", 20), "more than 100,000 values"),
        (build_alias_chain("{a: 1}", "{<<: [@, @, @, @]}", 14), "more than 100,000 values"),
        (build_alias_chain("x" * 10_000, "[@, @, @, @]", 5), "more than 1,048,576 characters"),
        (build_alias_chain("1", "[@]", 40), "more than 32 levels"),
        ("[" * 40 + "]" * 40, "more than 32 levels"),
        ("&a [*a]", "contains itself"),
        ("{[[1]]: 2}", "not valid YAML"),
        ("!!bool maybe", "not valid YAML"),
        ("0x" + "f" * 5000, "more than 4096 bits"),
    ],
    ids=["aliases", "merges", "characters", "alias-depth", "depth", "cycle", "unhashable", "tag", "integer"],
)
def test_oversized_or_malformed_yaml_is_rejected(tmp_path, text, message):
    with pytest.raises(FoxfleetError, match=re.escape(message)):
        resolve_config(read_settings(write_file(tmp_path, f"env_args:\n  x: {text}\n")))
    with pytest.raises(FoxfleetError, match=re.escape(message)):
        resolve_config(parse_assignments([f"env_args.x={text}"]))


def test_oversized_python_values_are_rejected():
    cycle, tree = [], [1]
    cycle.append(cycle)
    for _ in range(20):
        tree = [tree] * 4
    for value, message in [(cycle, "contains itself"), (tree, "100,000 values"), ("!yaml &a [*a]", "contains itself")]:
        with pytest.raises(FoxfleetError, match=f"env_args: .*{message}"):
            resolve_config({"env_args": {"x": value}})
    with pytest.raises(FoxfleetError, match="more than 32 levels"):
        parse_assignments(["a." * 5000 + "a=1"])


def test_oversized_sweep_is_rejected():
    with pytest.raises(FoxfleetError, match=r"more than 10\^18 runs"):
        plan_runs({"grid": {"env_args": {f"x{index}": [0, 1] for index in range(15_000)}}})
    with pytest.raises(FoxfleetError, match="the limit is 5,000,000"):
        plan_runs({"seeds": 10_000, "env_args": {"x": [0] * 1000}})
