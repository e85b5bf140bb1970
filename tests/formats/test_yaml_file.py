import os
import threading

import pytest

from graphkit.errors import UsageError
from graphkit.formats.yaml_file import read_yaml


def test_a_markdown_fence_is_ignored_and_lines_keep_their_numbers(tmp_path):
    (tmp_path / "p.yaml").write_text("\n```yaml\na: 1\n```\n")
    assert read_yaml(tmp_path / "p.yaml") == {"a": 1}
    (tmp_path / "p.yaml").write_text("```\na: 1\na: 2\n```")
    with pytest.raises(UsageError, match="line 3"):
        read_yaml(tmp_path / "p.yaml")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs named pipes")
def test_a_pipe_with_a_writer_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=["a: 1"], daemon=True).start()
    assert read_yaml(tmp_path / "pipe") == {"a": 1}
