"""Building small models, and running them in ONNX Runtime for the expected values."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import graphkit
from graphkit.formats.onnx.writer import whole_proto
from graphkit.pipeline import Pipeline


def parsed(graph_text, opset=18, ir_version=10, domains=None, **initializers):
    """A model from ONNX text, such as `g (float[2,4] x) => (float[2,4] y) { y = Relu(x) }`."""
    imports = ", ".join(f'"{name}": {version}' for name, version in {"": opset, **(domains or {})}.items())
    model = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]>\n{graph_text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(data), name) for name, data in initializers.items()
    )
    return model


def single_node(op, inputs, stored=(), outputs=("y",), opset=18, domain="", **attrs):
    """`inputs` maps each name to an array or a float32 shape; `""` is omitted, and `stored` ones are initializers."""
    names = [name.strip() for name in inputs]  # "", " " and so on are several omitted inputs
    declared, initializers = [], []
    for name, given in inputs.items():
        if name in stored:
            initializers.append(numpy_helper.from_array(np.asarray(given), name))
        elif isinstance(given, np.ndarray):
            declared.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(given.dtype), given.shape)
            )
        elif name.strip():
            declared.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, given))
    node = helper.make_node(op, names, outputs, name="node", domain=domain, **attrs)
    results = [onnx.ValueInfoProto(name=name) for name in outputs if name]
    opsets = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
    graph = helper.make_graph([node], "g", declared, results, initializers)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def run_onnx(model, feeds):
    """The outputs of a ModelProto or a file."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"]).run(None, feeds)


def rewritten(model, *passes, **load_options):
    """The ModelProto after these passes, and the run's Result."""
    graph = graphkit.load(model, **load_options)
    result = Pipeline(list(passes)).run(graph)
    return whole_proto(graph), result


def at(quantity, **sizes):
    """A report's integer or formula, evaluated by Python."""
    return eval(str(quantity), {"__builtins__": {"min": min, "max": max}}, sizes)


def cli(*arguments, cwd=None, env=None):
    """Run the command in a process of its own."""
    command = [sys.executable, "-m", "graphkit", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, check=False)
