"""Small models whose costs can be worked out on paper, and a way to run a command on them."""

import re

import onnx
from typer.testing import CliRunner

from graphkit.cli import app
from tests.helpers import parsed, random

AWKWARD_NAMES = ["</script>", "=1+1", "[red]x[/red]", "a|b", "漢字" * 30, "\x1b[31mred\n", "n" * 200]


def two_layers(batch=2, hidden=8):
    """`batch * 4 * hidden` MACs in enc.fc, and `batch * hidden * 3` in head, which has a bias."""
    text = f"""g (float[{batch},4] x) => (float[{batch},3] y) {{
        ["/enc/fc/MatMul"] h = MatMul(x, w)  ["/enc/act/Sigmoid"] a = Sigmoid(h)  ["/head/Gemm"] y = Gemm(a, v, b) }}"""
    return parsed(text, w=random(4, hidden), v=random(hidden, 3), b=random(3))


def with_unknown():
    """24 MACs are known."""
    text = """g (float[2,4] x) => (float[2,3] y, float[2,3] z) {
        [mix] a = acme.Mix(x)  [turn] b = Transpose(a)  [spoiled] c = MatMul(b, w)  y = Identity(c)
        [fine] z = MatMul(x, w) }"""
    return parsed(text, domains={"acme": 1}, w=random(4, 3))


def with_bodies():
    """32 MACs unless `cached`, and 32 on each of 5 trips."""
    text = """g (float[2,4] x, bool cached) => (float[2,4] z) {
        [choose] y = If(cached) <then_branch = a () => (float[2,4] p) { p = Identity(x) },
                                 else_branch = b () => (float[2,4] q) { [fc] q = MatMul(x, w) }>
        [repeat] z = Loop(n, , y) <body = c (int64 i, bool k, float[2,4] s) => (bool l, float[2,4] t) {
            l = Identity(k)  [fc] t = MatMul(s, w) }> }"""
    return parsed(text, w=random(4, 4), n=5)


def awkward():
    """Each awkward name is a node's, and its module's."""
    steps = " ".join(f"t{index + 1} = MatMul(t{index}, w)" for index in range(len(AWKWARD_NAMES)))
    model = parsed(f"g (float[2,4] t0) => (float[2,4] t{len(AWKWARD_NAMES)}) {{ {steps} }}", w=random(4, 4))
    for node, name in zip(model.graph.node, AWKWARD_NAMES, strict=True):
        node.name = name
        node.metadata_props.add(key="graphkit.module", value=name)
    return model


def invoke(folder, command, *arguments, charset="utf-8"):
    """Models among the arguments are saved first."""
    words = []
    for index, argument in enumerate(arguments):
        if isinstance(argument, onnx.ModelProto):
            onnx.save(argument, folder / f"model{index}.onnx")
            argument = folder / f"model{index}.onnx"
        words.append(str(argument))
    return CliRunner(charset=charset).invoke(app, [command, *words], catch_exceptions=False)


def cells(text, start):
    """Of the first line that starts so."""
    return re.split(r"\s{2,}", next(line.strip() for line in text.splitlines() if line.strip().startswith(start)))


def flowed(text):
    return " ".join(text.split())
