"""What the manual's examples may use without making it. An example gets a fixture by naming it.

To offer another, write a function under `@file("its.name")` or `@variable("its_name")`.
"""

import importlib
import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphkit
from tests.helpers import parsed, random

ROOT = Path(__file__).parents[2]
FILES = {}
VARIABLES = {name: partial(importlib.import_module, name) for name in ("graphkit", "onnx", "torch")}


def file(*names):
    """The function takes a path. It writes the file there, or returns a ModelProto to be saved there."""
    return _offer(FILES, names)


def variable(*names):
    """The function returns the value, which is made anew for each Python block."""
    return _offer(VARIABLES, names)


def _offer(table, names):
    def register(make):
        table.update(dict.fromkeys(names, make))
        return make

    return register


@file("model.onnx")
def image_model(path):
    """It has an open batch and image size, and the modules, nodes and tensors that the pages name."""
    text = """g (float[batch,3,height,width] image) => (float[batch,2] scores) {
        ["/layer1/conv1/Conv"] features = Conv<strides = [2, 2]>(image, filters, zeros)
        ["/layer1/relu/Relu"] active = Relu(features)
        ["/pool/GlobalAveragePool"] pooled = GlobalAveragePool(active)
        ["/pool/Flatten"] embeddings = Flatten(pooled)
        ["/encoder/layer.0/fc/MatMul"] mixed = MatMul(embeddings, w)
        ["/encoder/layer.0/Identity"] same = Identity(mixed)
        ["/encoder/layer.0/norm/LayerNormalization"] layer0_out = LayerNormalization(same, gain)
        ["/head/Neg"] negated = Neg(layer0_out)
        ["/head/Neg_1"] restored = Neg(negated)
        ["/head/MatMul"] scores = MatMul(restored, v) }"""
    weights = {"filters": random(4, 3, 3, 3), "w": random(4, 4), "gain": random(4), "v": random(4, 2)}
    return parsed(text, opset=17, zeros=np.zeros(4, np.float32), **weights)


@file("inputs.npz")
def real_inputs(path):
    np.savez(path, image=random(1, 3, 32, 32))


@file("static.onnx")
def static_batch(path):
    text = """g (float[1,4,6] tokens) => (float[1,30] features) {
        joined = Concat<axis = 1>(class_token, tokens)
        features = Reshape(joined, target) }"""
    return parsed(text, class_token=random(1, 1, 6), target=[1, 30])


@file("attention.onnx")
def spelled_out_attention(path):
    text = """g (float[batch,2,length,4] x) => (float[batch,2,length,4] y) {
        keys = Transpose<perm = [0, 1, 3, 2]>(x)  scores = MatMul(x, keys)  weights = Softmax(scores)
        mixed = MatMul(weights, x)  scaled = Div(mixed, root)  curve = Erf(scaled)  gate = Add(curve, one)
        doubled = Mul(mixed, gate)  y = Mul(doubled, half) }"""
    return parsed(text, root=np.float32(2**0.5), one=np.float32(1), half=np.float32(0.5))


@file("changed.onnx")
def changed_weight(path):
    model = image_model(path)
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == "w")
    weight.CopyFrom(onnx.numpy_helper.from_array(random(4, 4) + 0.01 * random(4, 4, seed=1), "w"))
    return model


@file("linear.onnx")
def linear(path):
    return parsed("g (float[batch,3] x) => (float[batch,4] y) { y = MatMul(x, w) }", w=random(3, 4))


@file("build/demo/example.onnx", "example.onnx")
def demo(path):
    subprocess.run([sys.executable, ROOT / "scripts/example_model.py", path], check=True, capture_output=True)


@file("passes.yaml")
def pipeline(path):
    shutil.copy(ROOT / "passes.yaml", path)


def _custom(nodes, shape="2,4"):
    return parsed(f"g (float[{shape}] x) => (y) {{ {nodes} }}", domains={"acme": 1}, w=random(4, 3))


@file("block_mix.onnx")
def block_mix(path):
    model = _custom("mixed = acme.BlockMix<repeat = 2>(x, w)  y = acme.FastRelu(mixed)")
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [2, 6]))
    return model


@file("gated_mix.onnx")
def gated_mix(path):
    return _custom("y = acme.GatedMix(x, w)")


@file("correlate.onnx")
def correlate(path):
    return _custom("y = acme.Correlate<radius = 1>(x, x)", shape="1,2,4,4")


@file("model_q4.onnx")
def four_bit(path):
    text = """g (float[batch,sequence,32] x) => (float[batch,sequence,4] y) {
        y = com.microsoft.MatMulNBits<K = 32, N = 4, bits = 4, block_size = 32>(x, codes, scales) }"""
    codes = np.arange(64, dtype=np.uint8).reshape(4, 1, 16)
    return parsed(text, opset=21, domains={"com.microsoft": 1}, codes=codes, scales=random(4))


@file("small-llama.json")
def small_llama(path):
    pytest.importorskip("transformers")
    sizes = {"num_hidden_layers": 1, "hidden_size": 64, "num_attention_heads": 4}
    path.write_text(json.dumps({"model_type": "llama", "dtype": "bfloat16", **sizes}))


@file("tts.onnx")
def data_dependent(path):
    return parsed("g (int64[n] ids) => (int64[1,?] y) { found = NonZero(ids)  y = Add(found, found) }")


@file("sentence.npz")
def sentence(path):
    np.savez(path, ids=np.array([3, 0, 5]))


@variable("model", "module")
def torch_module():
    nn = pytest.importorskip("torch").nn
    model = nn.Sequential()
    model.add_module("layer1", nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU()))
    return model.eval()


@variable("example")
def torch_example():
    return pytest.importorskip("torch").ones(1, 3, 8, 8)


@variable("args")
def torch_args():
    return (torch_example(),)


@variable("graph")
def graph():
    return graphkit.load(image_model(None))


@variable("report")
def report():
    return graphkit.analyze(image_model(None), shapes=(1, 3, 224, 224))


@file("traced.pt")
def traced(path):
    pytest.importorskip("torch").jit.trace(torch_module(), torch_args()).save(path)


@file("scripted.pt")
def scripted(path):
    pytest.importorskip("torch").jit.script(torch_module()).save(path)


@file("decoder.pt")
def scripted_decoder(path):
    torch = pytest.importorskip("torch")

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.step = torch.nn.Embedding(8, 4), torch.nn.Linear(4, 4)

        def forward(self, ids, steps: int):
            state = self.embed(ids)
            for _ in range(steps):
                state = self.step(state)
            return state

    torch.jit.script(Decoder().eval()).save(path)


@file("model.pt2")
def exported(path):
    torch = pytest.importorskip("torch")
    torch.export.save(torch.export.export(torch_module(), torch_args()), path)
