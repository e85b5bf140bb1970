"""Python's cycle collector rescans a growing graph again and again, and finds nothing to free."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@contextmanager
def never_collected() -> Iterator[None]:
    """For a command to build what it keeps to its end. The collector does not scan that even once."""
    with collector_paused():
        yield
        gc.freeze()
