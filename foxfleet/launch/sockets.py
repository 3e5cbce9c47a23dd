"""The private directory that holds a local fleet's Unix sockets."""

import fcntl
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

# Not TMPDIR: a socket's path may have only about 100 bytes.
_PARENT, _PREFIX = Path("/tmp"), "foxfleet-sockets-"
_MIN_STALE_SECONDS = 10


class SocketDirectory:
    """Locked while in use. systemd-tmpfiles skips a locked directory, and an unlocked one is a dead launcher's."""

    def __init__(self) -> None:
        _remove_stale_directories()
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_PARENT))
        self._descriptor = os.open(self.path, os.O_RDONLY)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        # Older than any socket, so a cleaner that goes by age removes it no later than them.
        self._sentinel = self.path / "sentinel"
        self._sentinel.touch()

    @property
    def is_intact(self) -> bool:
        return self._sentinel.exists()

    def get_address(self, name: str) -> str:
        return f"unix:{self.path / name}"

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._descriptor)


def _remove_stale_directories() -> None:
    for path in _PARENT.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                status = os.fstat(descriptor)
                # A directory that was only just made may not be locked yet.
                if status.st_uid == os.getuid() and time.time() - status.st_mtime > _MIN_STALE_SECONDS:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(path)
            finally:
                os.close(descriptor)
