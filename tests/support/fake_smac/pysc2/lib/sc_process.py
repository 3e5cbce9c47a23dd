import subprocess


class StarcraftProcess:
    def __init__(self, command):
        self._proc = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    @property
    def running(self):
        return self._proc.poll() is None
