"""The optional libraries that PyTorch models need."""

from importlib.util import find_spec

from graphkit.errors import GraphkitError

_TITLES = {"torch": "PyTorch"}


def require(extra: str, task: str) -> None:
    """Raise an error that says how to install an extra, if it is missing. Every extra here includes torch."""
    if missing := [library for library in dict.fromkeys((extra, "torch")) if find_spec(library) is None]:
        raise GraphkitError(
            f"{task} needs {' and '.join(_TITLES.get(library, library) for library in missing)}",
            hint=f'Run `pip install {" ".join(missing)}`, or `pip install ".[{extra}]"` in graphkit\'s folder',
        )
