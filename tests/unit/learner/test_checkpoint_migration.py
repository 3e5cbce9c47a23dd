"""Reading checkpoints of other formats."""

import json

import pytest
import safetensors.torch
import torch

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.exploration import build_run_schema
from foxfleet_core.spec import MAX_EPISODE_STEPS
from foxfleet_learner.storage.checkpoint_file import SerializedCheckpoint, read_checkpoint, serialize_checkpoint
from foxfleet_learner.storage.migrations import FORMAT
from foxfleet_replay.snapshot import read_snapshot
from support.paths import FIXTURES

RUN = FIXTURES / "run-format-1"
LATEST = RUN / "checkpoints/000002-step-400.safetensors"


def write_modified_checkpoint(path, *, format_version=1, config=(), fox=(), spec=()):
    """Write the format 1 fixture to `path`, with the given changes."""
    with safetensors.safe_open(LATEST, "pt") as file:
        values = json.loads(file.metadata()["tree"])
    values["config"].update(config)
    values["config"]["fox"].update(fox)
    values["spec"].update(spec)
    checkpoint = SerializedCheckpoint(json.dumps(values), safetensors.torch.load_file(LATEST))
    metadata = {"format": str(format_version), "tree": checkpoint.tree, "crc32": checkpoint.compute_checksum()}
    safetensors.torch.save_file(checkpoint.tensors, path, metadata)
    return path


@pytest.mark.parametrize("format_version", range(1, FORMAT + 1))
def test_stored_checkpoint_matches_its_snapshots_and_survives_rewriting(tmp_path, format_version):
    run = FIXTURES / f"run-format-{format_version}"
    checkpoint = read_checkpoint(run / "checkpoints" / LATEST.name)
    record_bytes = build_run_schema(checkpoint.spec, checkpoint.config).dtype.itemsize
    sizes = [len(e.records) for path in run.glob("replay/*/episodes.snapshot") for e in read_snapshot(path)[1]]
    assert sum(size / record_bytes - 1 for size in sizes) == checkpoint.progress.env_steps == 400
    assert checkpoint.reserved_words == 0 and checkpoint.finished and checkpoint.update_count > 0
    serialize_checkpoint(checkpoint).write(tmp_path / "copy")
    expected, actual = (serialize_checkpoint(item) for item in (checkpoint, read_checkpoint(tmp_path / "copy")))
    assert actual.tree == expected.tree
    torch.testing.assert_close(actual.tensors, expected.tensors, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("explore", "decimals", "resolution", "expected"),
    [("python:m:B", None, None, 8), ("python:m:B", 1, None, 1), ("python:m:B", None, 3, 1), ("none", None, None, 0)],
)
def test_format_1_user_bonus_reserves_formation_keys(tmp_path, explore, decimals, resolution, expected):
    fox = {"decimals": decimals, "resolution": resolution}
    checkpoint = read_checkpoint(write_modified_checkpoint(tmp_path / "old", config={"explore": explore}, fox=fox))
    schema = build_run_schema(checkpoint.spec, checkpoint.config, reserved_words=checkpoint.reserved_words)
    assert schema.dtype.fields["reward"][1] == 8 * expected
    serialize_checkpoint(checkpoint).write(tmp_path / "new")
    assert read_checkpoint(tmp_path / "new").reserved_words == expected


@pytest.mark.parametrize(
    ("env", "stored", "expected"),
    [("pettingzoo:m", 1000, MAX_EPISODE_STEPS), ("pettingzoo:m", 25, 25), ("python:m:Env", 1000, 1000)],
)
def test_format_1_pettingzoo_limit_of_1000_means_unknown(tmp_path, env, stored, expected):
    path = write_modified_checkpoint(tmp_path / "old", config={"env": env}, spec={"episode_limit": stored})
    checkpoint = read_checkpoint(path)
    assert checkpoint.spec.episode_limit == expected
    checkpoint.spec = checkpoint.spec.model_copy(update={"episode_limit": 1000})
    serialize_checkpoint(checkpoint).write(tmp_path / "new")
    assert read_checkpoint(tmp_path / "new").spec.episode_limit == 1000, "the current format is not migrated"


def test_newer_format_is_rejected(tmp_path):
    with pytest.raises(FoxfleetError, match="from a newer foxfleet"):
        read_checkpoint(write_modified_checkpoint(tmp_path / "newer", format_version=FORMAT + 1))
