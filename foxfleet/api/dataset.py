"""Exporting a checkpoint's episodes as a dataset for offline RL. docs/trained-runs.md defines the format."""

import json
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxfleet.api.trained_model import RunLike, load_trained_model
from foxfleet.outputs import open_output, validate_output_path
from foxfleet_actor.env_runner import EnvRunner
from foxfleet_actor.envs.base import NO_OUTCOME, WON
from foxfleet_core.episodes.records import build_record_schema
from foxfleet_core.errors import FoxfleetError

FORMAT_VERSION = 1
_ROW_FIELDS = ("observations", "state", "available", "actions", "reward")
_CHUNK_BYTES = 2**24


class _Episode(NamedTuple):
    records: bytearray
    terminated: bool
    outcome: int


def export_dataset(
    run: RunLike,
    out: str | os.PathLike[str],
    *,
    checkpoint: str | int = "latest",
    episodes: int = 1000,
    epsilon: float = 0.0,
    seed: int = 0,
    force: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Write `episodes` episodes of the `epsilon`-greedy policy to the .npz file `out`, and return its metadata.

    The other parameters are those of `evaluate`.
    """
    if episodes < 1:
        raise FoxfleetError(f"episodes must be at least 1, not {episodes}")
    if not 0 <= epsilon <= 1:
        raise FoxfleetError(f"epsilon must be from 0 to 1, not {epsilon}")
    path = Path(out)
    validate_output_path(path, overwrite=force, suffix=".npz")
    trained = load_trained_model(run, checkpoint, trust_code=trust_code).override_env(settings)
    with (
        trained.open_env_runner(trained.config.actor.games, seed) as runner,
        open_output(path, overwrite=force) as file,
        # Beside the output, because the system's temporary directory may be in memory.
        tempfile.TemporaryFile(dir=path.parent) as record_file,
    ):
        dtype = build_record_schema(runner.env.spec).dtype
        arrays = _write_records(_generate_episodes(runner, dtype, episodes, epsilon), dtype, record_file)
        has_outcomes = trained.has_outcomes or bool((arrays["outcome"] != NO_OUTCOME).any())
        if has_outcomes:  # Many envs report an outcome only on a win.
            arrays["outcome"] = (arrays["outcome"] == WON).astype(np.int8)
        metadata = {
            "format": FORMAT_VERSION,
            "foxfleet": version("foxfleet"),
            **trained.config.model_dump(mode="json", include={"env", "env_args"}),
            "spec": runner.env.spec.model_dump(mode="json"),
            "run_id": trained.run_id,
            "env_steps": trained.env_steps,
            "epsilon": float(epsilon),
            "seed": int(seed),
            "episodes": int(episodes),
            "steps": int(arrays["length"].sum()),
            "mean_return": float(arrays["total_reward"].mean()),
            "win_rate": float(arrays["outcome"].mean()) if has_outcomes else None,
        }
        _write_archive(file, arrays | {"metadata": np.array(json.dumps(metadata))}, record_file, dtype)
    return metadata


def _generate_episodes(
    runner: EnvRunner, dtype: np.dtype[np.void], episode_count: int, epsilon: float
) -> Iterator[_Episode]:
    """Yield `episode_count` whole episodes as records of `dtype`.

    Each env contributes a fixed number of them. Taking the first to finish would favor short ones.
    """
    num_envs = len(runner.episode_lengths)
    remaining_counts = np.bincount(np.arange(episode_count) % num_envs, minlength=num_envs)
    buffers = [bytearray() for _ in range(num_envs)]
    records = np.zeros(num_envs, dtype)
    record_views = [row.data for row in records.view(np.uint8).reshape(num_envs, -1)]

    def copy_view() -> None:
        for name in ("observations", "state", "available"):
            records[name] = getattr(runner.view, name)

    while remaining_counts.any():
        copy_view()
        records["actions"], step, completed, crashed = runner.step(epsilon)
        records["reward"] = step.reward
        for buffer, record in zip(buffers, record_views, strict=True):
            buffer.extend(record)
        if not (done := completed | crashed).any():
            continue
        copy_view()
        records["actions"] = records["reward"] = 0
        for index in np.flatnonzero(done):
            if completed[index] and remaining_counts[index]:
                remaining_counts[index] -= 1
                yield _Episode(buffers[index] + record_views[index], step.terminated[index], step.outcome[index])
            buffers[index].clear()
        runner.reset(done)


def _write_records(episodes: Iterator[_Episode], dtype: np.dtype[np.void], file: BinaryIO) -> dict[str, NDArray[Any]]:
    """Append the records of `episodes` to `file`, and return the arrays that have an entry per episode."""
    summaries = []
    for episode in episodes:
        file.write(episode.records)
        rewards = np.frombuffer(episode.records, dtype)["reward"]
        summaries.append((len(rewards) - 1, rewards.sum(dtype=np.float64), episode.terminated, episode.outcome))
    table = np.array(summaries, [("length", "i8"), ("total_reward", "f8"), ("terminated", "?"), ("outcome", "i1")])
    row_counts = table["length"] + 1
    return {"start": row_counts.cumsum() - row_counts} | {name: table[name] for name in table.dtype.names or ()}


def _write_archive(
    file: BinaryIO, arrays: Mapping[str, NDArray[Any]], record_file: BinaryIO, dtype: np.dtype[np.void]
) -> None:
    """Write `arrays`, and an array for each field of the records in `record_file`, to `file` in .npz format.

    `np.savez_compressed` would need the records in memory, and its compression level is several times slower.
    """
    row_count, chunk_size = record_file.tell() // dtype.itemsize, (_CHUNK_BYTES // dtype.itemsize + 1) * dtype.itemsize
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
        for name in _ROW_FIELDS:
            field_dtype = np.dtype("<i4") if name == "actions" else dtype[name].base
            header = {"descr": field_dtype.str, "fortran_order": False, "shape": (row_count, *dtype[name].shape)}
            record_file.seek(0)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                while chunk := record_file.read(chunk_size):
                    member.write(np.frombuffer(chunk, dtype)[name].astype(field_dtype).tobytes())
