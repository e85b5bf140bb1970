"""A spinner for work that takes longer than a second."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

from graphkit.views.escape import printable

DELAY = 1.0  # seconds


@contextmanager
def progress(activity: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that changes the text. It shows only on a terminal's standard error, and leaves no trace."""
    started = monotonic()

    def say(new_activity: str) -> None:
        nonlocal activity
        activity = new_activity

    if not sys.stderr.isatty():
        yield say
        return
    with ExitStack() as shown:
        timer = threading.Timer(DELAY, _spin, [shown, lambda: f"{printable(activity)} ({monotonic() - started:.0f} s)"])
        timer.start()
        try:
            yield say
        finally:
            timer.cancel()
            timer.join()


def _spin(shown: ExitStack, describe: Callable[[], str]) -> None:
    """Short runs never get here, so they do not pay for importing rich."""
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    console = Console(stderr=True)
    spinner = Spinner("line" if console.options.ascii_only else "dots")

    def current() -> Spinner:
        spinner.update(text=Text(describe(), no_wrap=True, overflow="crop"))
        return spinner

    shown.enter_context(Live(get_renderable=current, console=console, transient=True, redirect_stdout=False))
