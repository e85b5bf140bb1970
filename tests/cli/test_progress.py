import io
import sys
import threading

from graphkit.cli import progress as module


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal, self.has_second_step = is_terminal, threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        if "[red]second" in text:
            self.has_second_step.set()
        return super().write(text)


def screen_with(monkeypatch, delay, is_terminal=True):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(module, "DELAY", delay)
    monkeypatch.setattr(sys, "stderr", Screen(is_terminal))
    return sys.stderr


def test_long_work_shows_what_it_is_doing(monkeypatch):
    screen = screen_with(monkeypatch, delay=0)
    with module.progress("first") as say:
        say("[red]second")
        assert screen.has_second_step.wait(60)
    assert sys.stderr is screen


def test_short_work_shows_nothing(monkeypatch):
    screen = screen_with(monkeypatch, delay=600)
    with module.progress("first"):
        pass
    assert screen.getvalue() == ""


def test_a_pipe_gets_nothing(monkeypatch):
    screen = screen_with(monkeypatch, delay=0, is_terminal=False)
    threads = threading.active_count()
    with module.progress("first"):
        assert threading.active_count() == threads
    assert screen.getvalue() == ""
