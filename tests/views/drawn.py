"""Models to draw, and a reader for the DOT that they give."""

import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphkit
from tests.helpers import parsed

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")

HOSTILE_NAMES = ["a:0", "a:1", "onnx::Conv_1", '<b>"x"\\', "\\N", "&amp;", "</script>", "<!--", "$data", "é→名"]
MATMUL_MACS = 64  # of each MatMul in a chain: 1x8 by 8x8


def chain(steps, rows=1):
    """Each step is a name, an operator, and optionally the earlier step whose result is its second input."""
    nodes = []
    for index, (name, op, *earlier) in enumerate(steps):
        more = ["w"] if op == "MatMul" else [f"t{step + 1}" for step in earlier]
        domain, _, op = op.rpartition(".")
        nodes.append(helper.make_node(op, [f"t{index}", *more], [f"t{index + 1}"], name=name, domain=domain))
    ends = [[helper.make_tensor_value_info(f"t{n}", TensorProto.FLOAT, [rows, 8])] for n in (0, len(nodes))]
    graph = helper.make_graph(nodes, "chain", *ends, [numpy_helper.from_array(np.ones((8, 8), np.float32), "w")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid("acme", 1)])


def block(module, matmuls, relus=0):
    """Steps that are each in a module of their own, within `module`."""
    costly = [(f"/{module}/fc{n}/MatMul", "MatMul") for n in range(matmuls)]
    return costly + [(f"/{module}/act{n}/Relu", "Relu") for n in range(relus)]


def with_skips(count, *, reach):
    rng = np.random.default_rng(0)
    skips = [int(rng.integers(max(index - reach, -1), index)) for index in range(count)]
    return chain([(f"n{i}", "MatMul") if i % 5 == 0 else (f"n{i}", "Add", skips[i]) for i in range(count)])


def with_bodies():
    return parsed(
        """g (float[1,8] x, bool c) => (float[1,8] z) {
            [choose] y = If(c) <
                then_branch = t () => (float[1,8] p) { [yes] p = MatMul(x, w) },
                else_branch = e () => (float[1,8] r) { [no] r = Neg(x) }>
            [repeat] z = Loop(three, , y) <body = b (int64 i, bool k, float[1,8] s) => (bool k2, float[1,8] s2) {
                [go_on] k2 = Identity(k)
                [again] s2 = MatMul(s, w) }>
        }""",
        w=np.ones((8, 8), np.float32),
        three=np.int64(3),
    )


def costs_of(model, **options):
    return graphkit.analyze(model, **options).costs


def boxes_in(dot):
    """The lines of each box's label, by its identifier."""
    return {name: label.split("\\n") for name, label in re.findall(r'(?m)^ *(n\d+) \[label="(.*?)", ', dot)}


def arrows_in(dot):
    """The label of each arrow, by the last line of text that names each end."""
    boxes = {name: [line for line in lines if "%" not in line][-1] for name, lines in boxes_in(dot).items()}
    found = re.findall(r'(?m)^ *(n\d+) -> (n\d+)(?: \[label=" (.*?)")?', dot)
    return {(boxes[source], boxes[target]): label for source, target, label in found}


def frames_in(dot):
    return re.findall(r"subgraph cluster_\d+ \{ label=<<b>(.*?)</b>", dot)


def counted_in(dot):
    """The sum of the exact counts in the boxes' tooltips."""
    return sum(int(n.replace(",", "")) for n in re.findall(r'(?m)^ *n\d+ \[.*tooltip=".*: ([\d,]+) \w+"', dot))


def texts_in(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def laid_out(dot):
    """The SVG that Graphviz makes, without a complaint."""
    done = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    assert done.stderr == b""
    return done.stdout


def crossed_titles(layout):
    """The titles that an arrow runs through, in the JSON that Graphviz writes. Each curve is sampled densely."""
    layout = json.loads(layout)
    t = np.linspace(0, 1, 200)[:, None]
    points = [np.empty((0, 2))]
    for edge in layout.get("edges", ()):
        for step in edge.get("_draw_", ()):
            if step["op"] == "b":
                p = np.array(step["points"])
                for a, b, c, d in zip(p[0::3], p[1::3], p[2::3], p[3::3], strict=False):
                    points.append((1 - t) ** 3 * a + 3 * (1 - t) ** 2 * t * b + 3 * (1 - t) * t**2 * c + t**3 * d)
    points = np.concatenate(points)
    crossed = []
    for cluster in layout["objects"]:
        if "nodes" in cluster and cluster.get("label"):
            centre = np.array(cluster["lp"].split(","), float)
            half = np.array([cluster["lwidth"], cluster["lheight"]], float) * 72 / 2
            crossed += [cluster["label"]] if (abs(points - centre) < half).all(axis=1).any() else []
    return crossed
