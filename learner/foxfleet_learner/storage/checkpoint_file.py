"""Checkpoint files: safetensors, with all that is not a tensor as JSON in the header."""

import json
import logging
import zlib
from pathlib import Path
from typing import NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from foxfleet_core.config.schema import Config
from foxfleet_core.config.settings import validate_settings
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.files import write_atomically
from foxfleet_core.run_directory import RunDirectory
from foxfleet_learner.storage.checkpoint import Checkpoint
from foxfleet_learner.storage.migrations import FORMAT, migrate_checkpoint

log = logging.getLogger(__name__)

_TENSOR_KEY = "$tensor"


class CorruptCheckpointError(FoxfleetError):
    pass


class SerializedCheckpoint(NamedTuple):
    """A copy that later training does not change, so another thread can write it."""

    tree: str
    tensors: dict[str, Tensor]

    def write(self, path: Path) -> None:
        metadata = {"format": str(FORMAT), "tree": self.tree, "crc32": self.compute_checksum()}
        with write_atomically(path) as file:
            file.write(safetensors.torch.save(self.tensors, metadata))

    def compute_checksum(self) -> str:
        checksum = zlib.crc32(self.tree.encode())
        for _, tensor in sorted(self.tensors.items()):
            if tensor.numel():
                checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
        return str(checksum)


def serialize_checkpoint(checkpoint: Checkpoint) -> SerializedCheckpoint:
    tensors: dict[str, Tensor] = {}

    def extract_tensor(tensor: object) -> dict[str, str]:
        if not isinstance(tensor, Tensor):
            raise FoxfleetError(
                f"a checkpoint holds tensors and JSON's types, but a state has a {type(tensor).__name__}"
            )
        name = str(len(tensors))
        tensors[name] = tensor.detach().to("cpu", copy=True).contiguous()
        return {_TENSOR_KEY: name}

    values = checkpoint.model_dump(exclude={"config", "algorithm_state", "batch_source_state"})
    values |= {"batch_source": checkpoint.batch_source_state} if checkpoint.batch_source_state else {}
    values |= {"config": checkpoint.config.model_dump(mode="json"), "trainer": checkpoint.algorithm_state}
    return SerializedCheckpoint(json.dumps(values, default=extract_tensor), tensors)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint of this or any earlier format."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, names = file.metadata(), file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
        if (format_version := int(metadata["format"])) > FORMAT:
            raise FoxfleetError(f"{path} is in format {format_version}, from a newer foxfleet; upgrade")
        if metadata["crc32"] != SerializedCheckpoint(metadata["tree"], tensors).compute_checksum():
            raise ValueError("it fails its checksum")
        values = json.loads(
            metadata["tree"], object_hook=lambda node: tensors[node[_TENSOR_KEY]] if _TENSOR_KEY in node else node
        )
        migrate_checkpoint(values, format_version)
        return Checkpoint.model_validate(values | {"config": validate_settings(Config, values["config"])})
    except (safetensors.SafetensorError, AttributeError, KeyError, TypeError, ValueError, OSError) as error:
        raise CorruptCheckpointError(f"{path} is corrupt: {error}") from None


def read_latest_checkpoint(directory: RunDirectory) -> Checkpoint | None:
    """Return the newest valid checkpoint; None only if the run has never written one."""
    errors = []
    for path in reversed(directory.list_checkpoints()):
        try:
            return read_checkpoint(path)
        except CorruptCheckpointError as error:
            log.warning("%s", error)
            errors.append(str(error))
    if errors:
        raise FoxfleetError("no checkpoint can be read:\n" + "\n".join(errors))
    return None
