"""`graphkit draw`, and the pictures that Graphviz makes for it."""

import json
import sys

import onnx
import pytest
from typer.testing import CliRunner

from graphkit.cli import app
from graphkit.views.drawing import picture
from graphkit.views.files import render
from tests.views.drawn import block, boxes_in, chain, costs_of, needs_dot, texts_in, with_skips


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(chain([*block("a", 3), *block("b", 1, 2)], rows="batch"), "m.onnx")
    return tmp_path


def draw(*arguments):
    return CliRunner().invoke(app, ["draw", "m.onnx", *arguments])


def fake_dot(folder, monkeypatch, program):
    (folder / "dot").write_text(f"#!{sys.executable} -S\nimport sys, time\n{program}\n")
    (folder / "dot").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))


@needs_dot
@pytest.mark.parametrize(
    ("name", "start"),
    [("m.gv", b"digraph"), ("m.SVG", b"<?xml"), ("m.png", b"\x89PNG"), ("m.pdf", b"%PDF"), ("m.html", b"<!DOCTYPE")],
)
def test_the_extension_picks_the_format(folder, name, start):
    result = draw("-o", name)
    assert (result.exit_code, result.stdout) == (0, "")
    assert (folder / name).read_bytes().startswith(start)


def test_the_other_report_formats():
    costs = costs_of("m.onnx", dims={"batch": 1})
    assert json.loads(render(costs, ".json"))["totals"]["macs"] == 256
    assert "," in render(costs, ".csv").splitlines()[0]
    assert "| MACs" in render(costs, ".md")


def test_options_reach_the_drawing(folder):
    assert draw("-o", "m.dot", "--depth", "1", "--metric", "flops", "--dim", "batch=2").exit_code == 0
    assert ["a", "768 · 72.7%"] in boxes_in((folder / "m.dot").read_text("utf-8")).values()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-o", "m.jpg"], "no drawing format '.jpg'"),
        (["-o", "m.onnx"], "no drawing format '.onnx'"),
        (["-o", "m.dot", "--metric", "mac"], "Did you mean 'macs'"),
        (["-o", "m.dot", "--flat", "--depth", "2"], "Give one of the two"),
        (["-o", "m.dot", "--focus", "aa"], "no module 'aa'"),
        (["-o", "m.html", "--focus", "aa"], "no module 'aa'"),
    ],
)
def test_wrong_usage_writes_nothing(folder, arguments, words):
    result = draw(*arguments)
    assert result.exit_code == 2 and words in result.stderr
    assert [path.name for path in folder.iterdir()] == ["m.onnx"]


def test_strict_still_draws(folder):
    onnx.save(chain([("odd", "acme.Mystery")]), "m.onnx")
    assert draw("-o", "m.dot", "--strict").exit_code == 3
    assert (folder / "m.dot").exists()


def test_without_graphviz_only_pictures_fail(folder, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    result = draw("-o", "m.dot", "-o", "m.svg")
    assert result.exit_code == 1 and "apt install graphviz" in result.stderr
    assert not (folder / "m.dot").exists()
    assert draw("-o", "m.dot", "-o", "m.html").exit_code == 0


@needs_dot
def test_too_large_a_picture_is_collapsed_and_says_so(folder):
    onnx.save(with_skips(2000, reach=2000), "m.onnx")
    result = draw("-o", "m.svg", "--flat")
    assert result.exit_code == 0 and "warning: the picture is collapsed" in result.stderr
    assert any(text.startswith("Collapsed further") for text in texts_in((folder / "m.svg").read_bytes()))


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for dot is a script")
class TestTroubleInGraphviz:
    def test_a_stalled_layout_is_stopped_and_tried_smaller(self, folder, monkeypatch):
        onnx.save(chain([(f"fc{n}", "MatMul") for n in range(140)]), "m.onnx")
        fake_dot(folder, monkeypatch, "time.sleep(60 * (sys.stdin.buffer.read().count(b'->') > 100)); print('drawn')")
        monkeypatch.setattr(picture, "SECONDS", 1.0)
        result = draw("-o", "m.svg")
        assert "did not lay out 142 boxes" in result.stderr
        assert (folder / "m.svg").read_text() == "drawn\n"

    def test_a_failure_keeps_the_old_file(self, folder, monkeypatch):
        fake_dot(folder, monkeypatch, "print('half'); sys.exit('Format: png not recognized')")
        (folder / "m.png").write_text("old")
        result = draw("-o", "m.png")
        assert result.exit_code == 1 and "png not recognized" in result.stderr
        assert (folder / "m.png").read_text() == "old"
