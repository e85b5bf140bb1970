"""The optional libraries that PyTorch models need."""

from importlib.util import find_spec

from graphkit.errors import GraphkitError

_TITLES = {"torch": "PyTorch"}


def require(extra: str, task: str) -> None:
    """Raise an error that says how to install an extra, if it is missing. Every extra here includes torch."""
    for library in (extra, "torch"):
        if find_spec(library) is None:
            raise GraphkitError(
                f"{task} needs {_TITLES.get(library, library)}",
                hint=f'Install it with `pip install {library}`, or `pip install ".[{extra}]"` in graphkit\'s folder',
            )
