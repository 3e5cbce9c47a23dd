"""The cache directory of the compiled engine, and its import into this process."""

import os
import platform
import sys
import threading
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from platformdirs import user_cache_path

from foxfleet_actor.envs.grf import recipe
from foxfleet_core.errors import FoxfleetError

EXTENSION = "gfootball_engine/_gameplayfootball.so"
FONT = "gfootball_engine/fonts/AlegreyaSansSC-ExtraBold.ttf"


def get_engine_directory(cache_root: Path | None = None) -> Path:
    """Return the engine's directory under `cache_root` for this Python, architecture and recipe.

    The installer creates it atomically, so it never holds a partial build.
    """
    root = cache_root or Path(os.environ.get("FOXFLEET_CACHE") or user_cache_path("foxfleet")).expanduser().absolute()
    return (
        root / "grf" / f"{recipe.VERSION}-{sys.implementation.cache_tag}-{platform.machine()}-{recipe.compute_digest()}"
    )


def is_installed() -> bool:
    return (get_engine_directory() / EXTENSION).is_file()


def load_engine() -> Engine:
    if not is_installed():
        raise FoxfleetError("Google Research Football is not installed; run `foxfleet install grf`")
    return _load_cached_engine(get_engine_directory())


class Engine:
    """The engine's extension module, gfootball's scenario files, and a pool of idle simulators."""

    def __init__(self, directory: Path) -> None:
        try:
            self.native: Any = _import_file("_gameplayfootball", directory / EXTENSION)
        except ImportError as error:
            raise FoxfleetError(
                f"the football engine does not load ({error}); run `foxfleet install grf --force`"
            ) from None
        os.environ["GFOOTBALL_DATA_DIR"] = str(directory / "gfootball_engine/data")
        os.environ["GFOOTBALL_FONT"] = str(directory / FONT)
        sys.modules["gfootball_engine"] = self.native  # The name by which scenario files import it.
        # Imported under a separate name, because importing the package `gfootball` needs gym.
        self.scenarios = _import_file("gfootball_scenarios", directory / "gfootball/scenarios/__init__.py")
        self.lock = threading.Lock()
        """Held while a simulator runs: they release the GIL, and share their animations."""
        self._idle_simulators: list[Any] = []

    def import_scenario_file(self, path: Path) -> ModuleType:
        """Execute the user's scenario file `path`, which may import from `gfootball.scenarios` or from `.`."""
        package = ModuleType("gfootball")
        vars(package).update(__path__=[], scenarios=self.scenarios)
        aliases = {} if "gfootball" in sys.modules else {"gfootball": package, "gfootball.scenarios": self.scenarios}
        sys.modules.update(aliases)
        try:
            return _import_file(f"{self.scenarios.__name__}.user_scenario", path)
        finally:
            for name in aliases:
                del sys.modules[name]

    def acquire_simulator(self) -> Any:
        """Return a started `GameEnv`. They are pooled because a new one starts slowly and a deleted one leaks."""
        with self.lock:
            if self._idle_simulators:
                return self._idle_simulators.pop()
            simulator = self.native.GameEnv()
            simulator.start_game()
            return simulator

    def release_simulator(self, simulator: Any) -> None:
        self._idle_simulators.append(simulator)


_load_cached_engine = cache(Engine)


def _import_file(name: str, path: Path) -> ModuleType:
    spec = spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return module
