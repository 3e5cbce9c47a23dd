"""SharedLogReader against the bytes of the file that it reads."""

import mmap
import os

import numpy as np

from foxfleet_learner.data import shared_log_reader


def test_reads_match_file_as_it_grows_and_windows_are_released(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_log_reader, "_WINDOW_BYTES", mmap.ALLOCATIONGRANULARITY)
    generator, path, data = np.random.default_rng(0), tmp_path / "log", b""
    with path.open("wb", buffering=0) as file:
        reader = shared_log_reader.SharedLogReader(os.open(path, os.O_RDONLY))
        for _ in range(100):
            file.write(chunk := generator.bytes(3000))
            data += chunk
            reader.release(len(data) // 2)
            offset = int(generator.integers(len(data) // 2, len(data) - 1000))
            reader.read_into(destination := memoryview(bytearray(1000)), offset)
            assert destination == data[offset : offset + 1000]
        reader.close()
