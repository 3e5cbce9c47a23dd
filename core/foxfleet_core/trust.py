"""Consent to run the code that a stored run names.

A run directory or checkpoint may come from anyone, and `env: python:os:system` is a valid setting. So training leaves a
marker in the user's own state directory, which no downloaded file can supply. The marker covers the run's id, the
names and their arguments, so a copy of the user's own run with any of them edited is not trusted.
"""

import json
import logging
from collections.abc import Collection
from hashlib import sha256
from operator import attrgetter
from pathlib import Path

from platformdirs import user_state_path

from foxfleet_core.config.schema import PLUGIN_PREFIX, Config
from foxfleet_core.config.spelling import PLUGIN_KEYS
from foxfleet_core.env_families import ENV_FAMILIES, SOURCE_FILE_SUFFIX
from foxfleet_core.errors import FoxfleetError

log = logging.getLogger(__name__)

_IMPORTING_PREFIXES = (
    PLUGIN_PREFIX,
    *(f"{name}:" for name, family in ENV_FAMILIES.items() if family.imports_user_code),
)


class UntrustedCodeError(FoxfleetError):
    """A stored run names code, and its user has not consented to run it."""


def list_plugin_calls(config: Config) -> dict[str, str]:
    """Return `NAME with ARGUMENTS` for each setting of `config` that imports a module, by the setting's key."""
    values = config.model_dump(mode="json", include=set(PLUGIN_KEYS.values()))
    return {
        key: f"{json.dumps(name)} with {json.dumps(values[arguments_key], sort_keys=True)}"
        for key, arguments_key in PLUGIN_KEYS.items()
        if (name := attrgetter(key)(config)).startswith(_IMPORTING_PREFIXES) or name.endswith(SOURCE_FILE_SUFFIX)
    }


def record_trust(run_id: str, config: Config) -> None:
    """Record that this user trains the run `run_id` with the code that `config` names."""
    if not list_plugin_calls(config):
        return
    marker = _get_marker_path(run_id, config)
    try:
        marker.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        marker.touch()
    except OSError as error:
        log.warning("cannot write to %s: %s. Opening this run will need --trust-code", marker.parent, error.strerror)


def require_trust(run_id: str, config: Config, *, keys: Collection[str] = PLUGIN_KEYS) -> None:
    """Raise UntrustedCodeError if one of the settings `keys` names code and this user did not train `run_id`."""
    calls = [f"  {key}: {call}" for key, call in list_plugin_calls(config).items() if key in keys]
    if calls and not _get_marker_path(run_id, config).exists():
        raise UntrustedCodeError(
            "this run names code, and there is no record that you trained it. This would be imported and called:\n"
            + "\n".join(calls)
            + "\nIf you trust it, pass --trust-code (trust_code=True in Python)"
        )


def _get_marker_path(run_id: str, config: Config) -> Path:
    digest = sha256(json.dumps([run_id, list_plugin_calls(config)]).encode()).hexdigest()
    return user_state_path("foxfleet") / "trusted-runs" / digest
