"""Reading the values that a sweep inherits from a local kustomize overlay. kubectl is not required."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ByteSize, TypeAdapter
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from foxfleet_core.config.loading import read_settings
from foxfleet_core.errors import FoxfleetError

KUSTOMIZATION = "kustomization.yaml"
STORAGE_PATH = "/spec/volumeClaimTemplates/0/spec/resources/requests/storage"
_CONTAINER_PATH = "/spec/template/spec/containers/0"
_MEMORY_LIMIT_PATH = f"{_CONTAINER_PATH}/resources/limits/memory"
_CUDA_ARGUMENT = "--set=learner.device=cuda"


@dataclass
class Overlay:
    """An overlay's run config and the capacity of each replay shard, in bytes. A capacity of 0 is unknown."""

    directory: Path
    config: dict[str, Any] = field(default_factory=dict)
    config_path: Path | None = None
    shard_memory_limit: int = 0
    shard_storage: int = 0
    requires_cuda: bool = False
    queue_component: Path | None = None
    """deploy/components/queue, beside the base that the overlay extends."""


def read_overlay(directory: Path) -> Overlay:
    """Read the kustomization in `directory`, with its local resources, components and patches."""
    if not (directory / KUSTOMIZATION).is_file():
        raise FoxfleetError(f"--overlay {directory} has no {KUSTOMIZATION}; pass a directory such as deploy/base")
    overlay = Overlay(directory)
    try:
        _apply_kustomization(overlay, directory)
    except (OSError, YAMLError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise FoxfleetError(f"--overlay {directory} is not a valid kustomization: {error}") from None
    if overlay.config_path is None:
        raise FoxfleetError(
            f"--overlay {directory} has no local config.yaml in a configMapGenerator named config; "
            "add one, or base the overlay on a local copy of deploy/base"
        )
    overlay.config = read_settings(overlay.config_path)
    return overlay


def _apply_kustomization(overlay: Overlay, directory: Path) -> None:
    """Update `overlay` from `directory`, in kustomize's order: resources, generators, components, patches."""
    file = next(directory.glob("kustomization.y*ml"), directory / "Kustomization")
    (kustomization,) = _load_documents(file) or [{}]

    def get_entries(*keys: str) -> list[Any]:
        return [entry for key in keys for entry in kustomization.get(key) or []]

    if directory.resolve().name == "base" and (component := directory / "../components/queue").is_dir():
        overlay.queue_component = component
    for name in get_entries("bases", "resources"):
        _apply_resource(overlay, directory / name)
    for generator in get_entries("configMapGenerator"):
        if generator["name"] != "config":
            continue
        if generator.get("behavior") == "replace":
            overlay.config_path = None
        for source in generator.get("files", []):
            key, _, path = source.rpartition("=")
            if (key or Path(path).name) == "config.yaml":
                overlay.config_path = directory / path
    for name in get_entries("components"):
        _apply_resource(overlay, directory / name)
    for patch in get_entries("patchesStrategicMerge", "patches", "patchesJson6902"):
        if isinstance(patch, str):
            patch = {"patch" if "\n" in patch else "path": patch}
        for document in _load_documents(patch.get("patch") or directory / patch["path"]):
            _apply_document(overlay, document, patch.get("target"))


def _apply_resource(overlay: Overlay, path: Path) -> None:
    """Update `overlay` from a file or directory. A `path` that does not exist is a URL, which only kustomize reads."""
    if path.is_dir():
        _apply_kustomization(overlay, path)
    elif path.is_file():
        for document in _load_documents(path):
            _apply_document(overlay, document, None)


def _apply_document(overlay: Overlay, document: Any, target: dict[str, str] | None) -> None:
    """Update `overlay` from an object, a strategic merge patch or a JSON patch. `target` is the patch's selector."""
    if isinstance(document, list):
        values = dict(
            leaf for operation in document for leaf in _walk_scalars(operation.get("value"), operation["path"])
        )
    else:
        values = dict(_walk_scalars(document, ""))
    overlay.requires_cuda |= _CUDA_ARGUMENT in values.values()
    target = target or {"kind": values.get("/kind", ""), "name": values.get("/metadata/name", "")}
    if "StatefulSet" in target.get("kind", "StatefulSet") and "replay" in target.get("name", "replay").split("|"):
        if _MEMORY_LIMIT_PATH in values and values.get(f"{_CONTAINER_PATH}/name", "main") == "main":
            overlay.shard_memory_limit = _parse_quantity(values[_MEMORY_LIMIT_PATH])
        if STORAGE_PATH in values:
            overlay.shard_storage = _parse_quantity(values[STORAGE_PATH])


def _walk_scalars(value: Any, pointer: str) -> Iterator[tuple[str, Any]]:
    """Yield each scalar in `value` with its JSON pointer, prefixed with `pointer`."""
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk_scalars(child, f"{pointer}/{key}")
    else:
        yield pointer, value


def _load_documents(source: Path | str) -> list[Any]:
    return [document for document in YAML(typ="safe", pure=True).load_all(source) if document]


def _parse_quantity(quantity: str | float | None) -> int:
    """Return the bytes in a Kubernetes `quantity` such as `1536Mi`, or 0 for one that a patch removes."""
    return TypeAdapter(ByteSize).validate_python(f"{quantity or 0}B")
