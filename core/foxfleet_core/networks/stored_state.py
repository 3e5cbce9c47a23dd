"""The keys under which a module's tensors are stored, which do not depend on its attribute names.

Each of foxfleet's modules declares `stored_names`, a mapping from its attributes to their names in checkpoints. A name
of "" stores a child's tensors at its parent's level. An attribute that is missing from the mapping is an error, so a
rename cannot change a file. torch's and users' modules keep their own names.
"""

from collections.abc import Mapping
from typing import Any

from torch import nn

from foxfleet_core.errors import FoxfleetError

_OWN_PACKAGES = ("foxfleet_core.", "foxfleet_learner.")
_EXTRA_STATE = "_extra_state"


def export_state(module: nn.Module, prefix: str = "") -> dict[str, Any]:
    """Return `module.state_dict()` under its stored keys, each preceded by `prefix`."""
    return {prefix + _get_stored_key(module, key): value for key, value in module.state_dict().items()}


def import_state(module: nn.Module, state: Mapping[str, Any], prefix: str = "") -> None:
    """Load the entries of `state` that start with `prefix`, which must be exactly those that `module` stores."""
    keys = {prefix + _get_stored_key(module, key): key for key in module.state_dict()}
    try:
        module.load_state_dict({keys.get(key, key): value for key, value in state.items() if key.startswith(prefix)})
    except RuntimeError as error:
        raise FoxfleetError(f"the checkpoint does not fit the network: {error}") from None


def _get_stored_key(module: nn.Module, key: str) -> str:
    attribute, _, remainder = key.partition(".")
    names = {_EXTRA_STATE: _EXTRA_STATE}
    for base in type(module).__mro__:
        names = vars(base).get("stored_names", {}) | names
    is_own = type(module).__module__.startswith(_OWN_PACKAGES)
    assert attribute in names or not is_own, f"{type(module).__name__}.stored_names lacks {attribute!r}"
    name = names.get(attribute, attribute)
    child = getattr(module, attribute, None)
    if remainder and isinstance(child, nn.Module):
        remainder = _get_stored_key(child, remainder)
    return ".".join(filter(None, (name, remainder)))
