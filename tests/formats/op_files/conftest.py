import pytest


@pytest.fixture
def ops_file(tmp_path):
    def write(text, name="my_ops.yaml"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write
