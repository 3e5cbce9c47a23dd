import subprocess

from support.paths import REPOSITORY


def test_committed_stubs_match_proto_files(tmp_path):
    subprocess.run(["make", "-s", "stubs", f"STUBS_OUT={tmp_path}"], cwd=REPOSITORY, check=True)
    generated, committed = (
        {path.name: path.read_text() for path in root.rglob("*_pb2*.py*") if path.suffix != ".pyc"}
        for root in (tmp_path, REPOSITORY / "proto")
    )
    assert len(generated) == 8 and generated == committed, "run `make stubs`"
