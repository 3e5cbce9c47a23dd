"""The actor's proxy for one SMAC client: requests with timeouts, and a relaunch after a crash or timeout."""

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from foxfleet_actor.envs.smac import messages
from foxfleet_actor.envs.smac.installation import get_maps_directory
from foxfleet_actor.envs.smac.process_group import ProcessGroup
from foxfleet_actor.envs.smac.settings import ClientPackage, SmacSettings
from foxfleet_actor.envs.vector_env import PendingStep, TimeStep
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.spec import EnvSpec

log = logging.getLogger(__name__)

MAX_FAILURES = 5
"""The number of failures without a completed episode after which the game is not relaunched."""

CLIENT_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "no_proxy": "127.0.0.1",  # Otherwise websocket-client connects to the game through http_proxy.
}

_started_maps: set[Path] = set()
"""The maps that have started in this process. Only their launch failures can be transient, and are retried."""


class RemoteSmacEnv:
    spec: EnvSpec
    agent_names: Sequence[str]

    def __init__(self, package: ClientPackage, map_name: str, seed: int, settings: SmacSettings) -> None:
        self._package, self._map_name = package, map_name
        self._map_path = get_maps_directory() / map_name
        self._settings = settings
        self._seed_rng = np.random.default_rng(seed)  # A relaunched game must not repeat its episodes.
        self._failure_count = 0
        self._start_client()

    def wait_for_handshake(self) -> None:
        """Wait until the client has loaded, and set `spec` from its handshake."""
        while (message := self._receive()) is None:
            pass
        handshake = messages.Handshake.model_validate_json(message)
        if handshake.spec is None:
            raise FoxfleetError(handshake.error)
        self.spec = handshake.spec
        self.agent_names = [str(agent) for agent in range(self.spec.agents)]
        self._handshake_done = True

    def begin_reset(self) -> Callable[[], TimeStep]:
        if self._needs_relaunch:
            log.info("relaunching StarCraft II before it reaches its limit of game loops")
            self.close()
            self._start_client()
        if not self._handshake_done:
            self.wait_for_handshake()
        self._send(messages.RESET, self._settings.step_timeout if self._launched else self._settings.launch_timeout)
        return self._wait_for_reset

    def begin_step(self, actions: NDArray[np.int64]) -> PendingStep:
        self._send(actions.astype(np.int64).tobytes(), self._settings.step_timeout)
        return self._wait_for_step

    def fetch_replay(self) -> bytes:
        """Return the .SC2Replay file that covers every episode since the game was launched."""
        self._send(messages.REPLAY, self._settings.step_timeout)
        if (replay := self._receive()) is None:
            raise FoxfleetError("StarCraft II failed while saving its replay")
        return replay

    def close(self) -> None:
        self._process_group.kill()
        self._connection.close()

    def _wait_for_reset(self) -> TimeStep:
        message = self._receive()
        if message is None:  # A crash between episodes discards no episode.
            return self.begin_reset()()
        self._launched = True
        _started_maps.add(self._map_path)
        time_step, self._needs_relaunch = messages.decode_time_step(message, self.spec)
        return time_step

    def _wait_for_step(self) -> TimeStep | None:
        message = self._receive()
        if message is None:
            return None
        time_step, self._needs_relaunch = messages.decode_time_step(message, self.spec)
        if time_step.terminated or time_step.truncated:
            self._failure_count = 0
        return time_step

    def _start_client(self) -> None:
        config = messages.ClientConfig(
            package=self._package,
            map_name=self._map_name,
            seed=int(self._seed_rng.integers(2**31)),
            settings=self._settings,
        )
        self._connection, child_connection = Pipe()
        with child_connection:
            # -P keeps a directory named smac in the working directory from shadowing the installed package.
            command = [sys.executable, "-P", "-m", f"{__package__}.client", str(child_connection.fileno())]
            self._process_group = ProcessGroup(
                [*command, config.model_dump_json()],
                pass_fds=[child_connection.fileno()],
                environment=CLIENT_ENVIRONMENT,
            )
        self._handshake_done = self._launched = self._needs_relaunch = False
        self._deadline = monotonic() + self._settings.launch_timeout

    def _send(self, request: bytes, timeout: float) -> None:
        self._deadline = monotonic() + timeout
        with suppress(OSError):  # _receive detects a client that has exited.
            self._connection.send_bytes(request)

    def _receive(self) -> bytes | None:
        """Return the client's response. On a crash or timeout, kill the game, start a new client and return None."""
        try:
            if self._connection.poll(max(0.0, self._deadline - monotonic())):
                return self._connection.recv_bytes()
            setting = "step_timeout" if self._launched else "launch_timeout"
            failure = f"did not respond within env_args.{setting}={getattr(self._settings, setting):g} s"
        except EOFError, OSError:
            failure = "crashed"
        output = self._process_group.read_output_tail()
        self.close()
        if self._map_path not in _started_maps:
            raise FoxfleetError(f"env: StarCraft II cannot start: it {failure}. Last output:\n{output}")
        self._failure_count += 1
        if self._failure_count >= MAX_FAILURES:
            raise FoxfleetError(
                f"env: StarCraft II failed {self._failure_count} times without finishing an episode, "
                f"and last {failure}. Last output:\n{output}"
            )
        log.warning("StarCraft II %s and is being relaunched. Last output:\n%s", failure, output)
        self._start_client()
        return None
