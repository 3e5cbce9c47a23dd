"""The run archive: which files it includes, and which members extraction rejects."""

import io
import tarfile

import pytest

from foxfleet.cluster.archive import extract_archive, write_archive
from foxfleet_core.errors import FoxfleetError

FILES = {
    "config.yaml": b"env: matrix",
    "metrics.jsonl": b"{}\n",
    "checkpoints/best.safetensors": bytes(range(256)) * 99,
}


def create_archive(directory):
    for name, content in {**FILES, ".lock": b"", "checkpoints/.next.partial": b"partial"}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    (directory / "link").symlink_to("config.yaml")
    write_archive(directory, stream := io.BytesIO())
    return stream.getvalue()


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if not path.is_dir()}


def test_archive_excludes_locks_symlinks_and_partial_files(tmp_path):
    extract_archive(io.BytesIO(create_archive(tmp_path / "source")), tmp_path / "output")
    assert read_files(tmp_path / "output") == FILES


def test_truncated_archive_and_empty_volume_raise(tmp_path):
    with pytest.raises(FoxfleetError, match="corrupt"):
        extract_archive(io.BytesIO(create_archive(tmp_path / "source")[:5000]), tmp_path / "output")
    with pytest.raises(FoxfleetError, match="has not started"):
        write_archive(tmp_path / "output", io.BytesIO())


@pytest.mark.parametrize(
    ("name", "member_type"),
    [
        ("../outside", tarfile.REGTYPE),
        ("a/../../outside", tarfile.REGTYPE),
        ("{root}/outside", tarfile.REGTYPE),
        ("link", tarfile.SYMTYPE),
        ("link", tarfile.LNKTYPE),
        ("pipe", tarfile.FIFOTYPE),
    ],
)
def test_extract_rejects_special_files_and_path_traversal(tmp_path, name, member_type):
    member, stream = tarfile.TarInfo(name.format(root=tmp_path)), io.BytesIO()
    member.type, member.linkname = member_type, ".."
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(member)
    with pytest.raises(FoxfleetError, match="not a regular file"):
        extract_archive(io.BytesIO(stream.getvalue()), tmp_path / "run")
    assert not list(tmp_path.iterdir())
