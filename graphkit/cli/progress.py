from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(activity: str) -> Iterator[Callable[[str], None]]:
    yield lambda activity: None
