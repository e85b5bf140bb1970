"""Ground truth for one model and one input, taken from a real ONNX Runtime run.

Shapes are those that the run produced. MACs follow from them by the formulas of docs/reference/counting.md.
Only the top-level graph is measured: `subgraph_macs` says when an If or Loop body has more.
"""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

Shapes = dict[str, list[int]]
WEIGHT_INPUT = {"Conv": 1, "ConvInteger": 1, "FusedConv": 1, "QLinearConv": 3}
MATMULS = {
    "MatMul", "MatMulInteger", "QLinearMatMul", "MatMulNBits", "DynamicQuantizeMatMul",
    "MatMulIntegerToFloat", "FusedMatMul",
}  # fmt: skip
RECURRENT = {"LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"}
ATTENTIONS = {"Attention", "GroupQueryAttention"}
CONTRACTIONS = {*WEIGHT_INPUT, *MATMULS, *RECURRENT, *ATTENTIONS, "ConvTranspose", "Gemm", "Einsum"}


def session(model: Path | bytes) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def observed_shapes(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> Shapes:
    """Run the model with every intermediate tensor made an output."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    known = {output.name for output in model.graph.output}
    names = [name for node in model.graph.node for name in node.output if name and name not in known]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    runner = session(exposed.SerializeToString())
    results = zip(runner.get_outputs(), runner.run(None, feeds), strict=True)
    return {out.name: list(value.shape) for out, value in results if isinstance(value, np.ndarray)}


def node_macs(node: onnx.NodeProto, shapes: Shapes) -> int:
    op = node.op_type
    if op not in CONTRACTIONS:
        return 0
    attrs = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    ins = [shapes.get(name, []) for name in node.input]
    out = shapes.get(node.output[0], [])
    if op in WEIGHT_INPUT:
        return prod(out) * prod(ins[WEIGHT_INPUT[op]][1:])
    if op == "ConvTranspose":
        return prod(ins[0]) * prod(ins[1][1:])
    if op in MATMULS or op == "Gemm":
        return prod(out) * ins[0][-2 if attrs.get("transA") else -1]
    if op in RECURRENT:
        return prod(ins[0][:2]) * (prod(ins[1]) + prod(ins[2]))
    if op == "Einsum":
        terms = attrs["equation"].decode().replace(" ", "").split("->")[0].split(",")
        if len(terms) != 2 or "." in "".join(terms):
            raise NotImplementedError(f"Einsum {attrs['equation']}")
        return prod(dict(zip(terms[0] + terms[1], ins[0] + ins[1], strict=True)).values())
    if op == "GroupQueryAttention":  # with a cache that grows, so that its length is the key length
        return 2 * prod(out) * shapes[node.output[1]][2]
    if node.domain == "com.microsoft":  # Attention with its own QKV projection, no past
        batch, seq, _ = ins[0]
        return batch * seq * prod(ins[1]) + 2 * seq * prod(out)
    keys = ins[1][-2] + (ins[4][-2] if len(ins) > 4 and ins[4] else 0)
    return keys * (prod(ins[0]) + prod(out))


def bodies_contract(graph: onnx.GraphProto, inside: bool = False) -> bool:
    return any(
        (inside and node.op_type in CONTRACTIONS)
        or any(bodies_contract(a.g, True) for a in node.attribute if a.HasField("g"))
        for node in graph.node
    )


def measure(path: Path, feeds: dict[str, np.ndarray]) -> dict[str, Any]:
    model = onnx.load(path)
    produced = observed_shapes(model, feeds)
    inputs = {name: list(value.shape) for name, value in feeds.items()}
    shapes = {t.name: list(t.dims) for t in model.graph.initializer} | inputs | produced
    by_output = {n.output[0]: macs for n in model.graph.node if (macs := node_macs(n, shapes))}
    return {
        "nodes": len(model.graph.node),
        "inputs": inputs,
        "macs": sum(by_output.values()),
        "macs_by_output": by_output,
        "subgraph_macs": bodies_contract(model.graph),
        "shapes": produced,
    }
