import errno
import signal
import subprocess
import sys

import pytest

from graphkit import GraphkitError
from graphkit.formats.atomic_write import staged


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(OSError(errno.ENOSPC, "No space left on device"), GraphkitError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_leaves_every_file_as_it_was(tmp_path, failure, seen):
    (tmp_path / "a").write_text("old")
    with pytest.raises(seen), staged() as stage:
        stage.write(tmp_path / "a", "new")
        with stage.open(tmp_path / "new" / "folder" / "b") as stream:
            stream.write(b"half")
            raise failure
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_an_output_below_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(GraphkitError, match=r"cannot write .*out"), staged() as stage:
        stage.write(tmp_path / "file" / "out", "text")


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (tmp_path / "a").touch(0o640)
    with staged() as stage:
        stage.write(tmp_path / "a", "new")
    assert ((tmp_path / "a").stat().st_mode & 0o777, (tmp_path / "a").read_text()) == (0o640, "new")


def test_a_terminated_process_leaves_every_file_as_it_was(tmp_path):
    (tmp_path / "a").write_text("old")
    script = """if True:
        import pathlib, signal
        from graphkit.formats.atomic_write import staged
        with staged() as stage:
            stage.write(pathlib.Path("a"), "new")
            signal.raise_signal(signal.SIGTERM)"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == -signal.SIGTERM
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_a_link_is_replaced_and_the_file_behind_it_stays(tmp_path):
    (tmp_path / "blob").write_text("old")
    (tmp_path / "link").symlink_to("blob")
    with staged() as stage:
        stage.write(tmp_path / "link", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"blob": "old", "link": "new"}
