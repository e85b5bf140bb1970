import errno

import pytest

from graphkit import GraphkitError
from graphkit.formats.staging import staged


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(OSError(errno.ENOSPC, "No space left on device"), GraphkitError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_leaves_every_file_as_it_was(tmp_path, failure, seen):
    (tmp_path / "a").write_text("old")
    with pytest.raises(seen), staged() as stage:
        stage.write(tmp_path / "a", "new")
        with stage.open(tmp_path / "b") as stream:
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
