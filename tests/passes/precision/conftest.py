import pytest

from graphkit.passes.convert_precision import loading
from graphkit.runtime.session import Session


@pytest.fixture(autouse=True)
def _loads_in_this_process(request, monkeypatch):
    """A process for each conversion would take most of these tests' time. Only a crash needs one."""
    if "optimizer" not in request.node.name:
        monkeypatch.setattr(loading, "load_apart", lambda graph: Session(graph, "", configure=lambda _: None).close())
