"""Judges a 16-bit model against its original, with onnx and ONNX Runtime. graphkit only counts the MACs.

    python benchmarks/bench_precision_truth.py ORIGINAL RESULT TOLERANCE

The whole result is turned back into float32, and each tensor that had 16 bits is rounded where it is made.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
Feeds = dict[str, np.ndarray]


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)
    yield graph


def widen(tensor: TensorProto) -> None:
    if tensor.data_type in HALVES:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))


def emulated(model: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.shape_inference.infer_shapes(model)
    types: dict[str, int] = {}
    for graph in graphs(model.graph):
        types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
        for info in (*graph.value_info, *graph.input, *graph.output):
            kind = info.type.sequence_type.elem_type if info.type.HasField("sequence_type") else info.type
            types[info.name] = info.type.tensor_type.elem_type
            if kind.tensor_type.elem_type in HALVES:
                kind.tensor_type.elem_type = TensorProto.FLOAT
    for graph in list(graphs(model.graph)):
        for tensor in graph.initializer:
            widen(tensor)
        nodes = [each for node in graph.node for each in with_rounding(node, types)]
        del graph.node[:]
        graph.node.extend(nodes)
    return model


def with_rounding(node: onnx.NodeProto, types: dict[str, int]) -> list[onnx.NodeProto]:
    """onnx infers nothing after a contrib operator. There a result has the type of the node's float input."""
    given = next((types[name] for name in node.input if types.get(name) in (*HALVES, TensorProto.FLOAT)), 0)
    for attribute in node.attribute:
        widen(attribute.t)
        if attribute.name in ("to", "dtype", "output_dtype"):
            given, attribute.i = attribute.i, TensorProto.FLOAT if attribute.i in HALVES else attribute.i
    nodes = [node]
    for index, name in enumerate(node.output):
        if name and name not in types and "mask_index" not in name:
            types[name] = given
        if types.get(name) in HALVES:
            node.output[index] = f"{name} exact"
            nodes.append(helper.make_node("Cast", [f"{name} exact"], [f"{name} rounded"], to=types[name]))
            nodes.append(helper.make_node("Cast", [f"{name} rounded"], [name], to=TensorProto.FLOAT))
    return nodes


def run(model: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray]:
    for node in (node for graph in graphs(model.graph) for node in graph.node):
        if node.op_type.startswith("Random") and all(each.name != "seed" for each in node.attribute):
            node.attribute.append(helper.make_attribute("seed", 1.0))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def unseen_inputs(model: Path) -> Feeds:
    """The corpus has one input for each model, of random images and ids. Those are drawn anew."""
    if (path := model.with_suffix(".unseen.npz")).exists():
        return dict(np.load(path))
    feeds, random = dict(np.load(model.with_suffix(".npz"))), np.random.default_rng(99)
    for name, data in feeds.items():
        if data.size > 4 and "mask" not in name:
            feeds[name] = random.choice(data.ravel(), data.shape)
    return feeds


def relative_error(expected: np.ndarray, found: np.ndarray) -> float:
    if expected.shape != found.shape or not np.isfinite(found).all():
        return np.inf
    return float(np.linalg.norm(found.astype(float) - expected) / (np.linalg.norm(expected.astype(float)) or 1))


def share_of_macs(path: Path, feeds: Feeds, original: Path) -> float:
    """Of the nodes that are left, since a converter may fold those that read only constants."""
    import graphkit
    from graphkit.runtime.observe import costs_of

    counted = costs_of(graphkit.load(original, inputs=feeds)).nodes
    macs = {node.name: node.macs for node in counted if isinstance(node.macs, int)}
    costs = costs_of(graphkit.load(path))
    halves = (
        node.name for node in costs.nodes if node.inputs and "float16" in str(costs.tensors[node.inputs[0]].dtype)
    )
    return sum(macs.get(name, 0) for name in set(halves)) / sum(macs.get(node.name, 0) for node in costs.nodes)


def passes_checker(path: Path, *, full: bool) -> bool:
    try:
        onnx.checker.check_model(path, full_check=full)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def verdict(original: Path, path: Path, tolerance: float) -> str:
    # No converter is blamed for an original that fails the full check.
    if not passes_checker(path, full=passes_checker(original, full=True)):
        return "fails the checker"
    model, feeds = onnx.load(path), unseen_inputs(original)
    casts = sum(node.op_type == "Cast" for graph in graphs(model.graph) for node in graph.node)
    try:
        if all(tensor.data_type != TensorProto.BFLOAT16 for tensor in model.graph.initializer):
            onnxruntime.InferenceSession(path)
        found = run(emulated(model), feeds)
    except Exception as failure:  # The runtime's errors share no base class.
        print(failure, file=sys.stderr)
        return "does not run"
    pairs = zip(run(onnx.load(original), feeds), found, strict=True)
    error = max(relative_error(*pair) for pair in pairs if pair[0].dtype.kind == "f")
    share = share_of_macs(path, feeds, original)
    word = "right" if error <= tolerance and share >= 0.9 else "wrong"
    return f"{word}: error {error:.2g}, {share:.1%} of MACs, {casts:,} Casts"


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    print(verdict(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3])))
