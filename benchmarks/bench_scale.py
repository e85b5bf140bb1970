"""How graphkit's time grows with a graph's length, and its memory with the weights' size.

    python benchmarks/bench_scale.py [RELEASE]

RELEASE is the `graphkit` command of an earlier release, to compare with.
"""

import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

from bench_process import GRAPHKIT, ROOT_PIPELINE, measure, race, table

WIDTH = 16_384  # three square float32 matrices of this side are 3 GiB


def write_chain(path: Path, nodes: int, rows: int | str) -> None:
    """Residual blocks of ten nodes, each with weights and shape arithmetic of its own."""
    import numpy as np
    import onnx

    blocks = [
        f"""["/block.{n}/MatMul"] m{n} = MatMul(x{n}, w{n})  a{n} = Add(m{n}, b{n})  r{n} = Relu(a{n})
        s{n} = Shape <end = 1> (r{n})  k{n} = Constant <value_ints = [2, -1]> ()  t{n} = Concat <axis = 0> (s{n}, k{n})
        h{n} = Reshape(r{n}, t{n})  p{n} = Softmax(h{n})  f{n} = Flatten(p{n})  x{n + 1} = Add(f{n}, x{n})"""
        for n in range(nodes // 10)
    ]
    signature = f"g (float[{rows},8] x0) => (float[{rows},8] x{len(blocks)})"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {signature} {{ {" ".join(blocks)} }}')
    rng = np.random.default_rng(0)
    for n in range(len(blocks)):
        for name, shape in ((f"w{n}", (8, 8)), (f"b{n}", (8,))):
            model.graph.initializer.append(onnx.numpy_helper.from_array(rng.random(shape, np.float32), name))
    onnx.save(model, path)


def write_layers(path: Path, nodes: int, shares_weights: bool) -> None:
    """MatMul and Add in turn, with an open batch."""
    import numpy as np
    import onnx

    owners = [0 if shares_weights else n for n in range(nodes // 2)]
    layers = " ".join(f"m{n} = MatMul(x{n}, w{own}) x{n + 1} = Add(m{n}, b{own})" for n, own in enumerate(owners))
    signature = f"g (float[batch,8] x0) => (float[batch,8] x{len(owners)})"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {signature} {{ {layers} }}')
    for own in dict.fromkeys(owners):
        for name, shape in ((f"w{own}", (8, 8)), (f"b{own}", (8,))):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, np.float32), name))
    onnx.save(model, path)


def write_heavy(path: Path) -> None:
    import onnx

    signature = f"g (float[1,{WIDTH}] x) => (float[1,{WIDTH}] y)"
    body = "a = MatMul(x, w0) t = Transpose(w1) b = MatMul(a, t) y = MatMul(b, w2)"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {signature} {{ {body} }}')
    size = 4 * WIDTH * WIDTH
    for n in range(3):
        weight = model.graph.initializer.add(name=f"w{n}", data_type=onnx.TensorProto.FLOAT, dims=[WIDTH, WIDTH])
        weight.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", "heavy.bin"), ("offset", n * size), ("length", size)):
            weight.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    with path.with_name("heavy.bin").open("wb") as data:
        data.truncate(3 * size)


def in_own_process(job: Callable[..., None], *arguments: Any) -> None:
    """Measured processes inherit this one's peak memory, so it must stay small."""
    process = multiprocessing.Process(target=job, args=arguments)
    process.start()
    process.join()


def growth(folder: Path) -> list[list[object]]:
    rows: list[list[object]] = []
    sizes: dict[str, int | str] = {"static": 4, "symbolic": "batch"}
    for kind, size in sizes.items():
        models = [folder / f"chain{nodes}.onnx" for nodes in (10_000, 100_000)]
        for model, nodes in zip(models, (10_000, 100_000), strict=True):
            in_own_process(write_chain, model, nodes, size)
        for command in (["cost"], ["run", str(ROOT_PIPELINE)], ["run", "simplify"]):
            short, long = race([[GRAPHKIT, *command, model] for model in models], folder, rounds=2)
            if short is None or long is None:
                raise SystemExit(f"graphkit {command[0]} fails on a chain")
            name = " ".join(Path(word).name for word in command)
            rows.append([f"`{name}`, {kind} sizes", f"{long.seconds / short.seconds:.1f}"])
    return rows


def against_release(folder: Path, release: Path) -> list[list[object]]:
    rows: list[list[object]] = []
    for nodes, shares_weights in product((30_000, 100_000), (True, False)):
        in_own_process(write_layers, folder / "layers.onnx", nodes, shares_weights)
        row: list[object] = [f"{nodes:,} nodes, {'shared' if shares_weights else 'own'} weights"]
        for command in (["run", "profile"], ["cost"]):
            new, old = race([[each, *command, "layers.onnx"] for each in (GRAPHKIT, release)], folder)
            if new is None or old is None:
                raise SystemExit(f"graphkit {command[0]} fails on the layers")
            row += [f"{old.seconds / new.seconds:.1f}", f"{new.mebibytes / old.mebibytes:.2f}"]
        rows.append(row)
    return rows


def heavy(folder: Path) -> list[list[object]]:
    in_own_process(write_heavy, folder / "heavy.onnx")
    run = measure([GRAPHKIT, "run", ROOT_PIPELINE, "heavy.onnx"], folder)
    (folder / "heavy.bin").unlink()
    cost = measure([GRAPHKIT, "cost", "heavy.onnx", "--strict"], folder)
    results = {"`run passes.yaml`": run, "`cost`, with the weight file absent": cost}
    return [[name, f"{result.mebibytes:.0f}" if result else "fails"] for name, result in results.items()]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for release in sys.argv[1:2]:
            header = [
                "against the release",
                "`run profile`, times as fast",
                "memory",
                "`cost`, times as fast",
                "memory",
            ]
            print(table(header, against_release(Path(name), Path(release).absolute())), end="\n\n")
        print(table(["100,000 nodes", "times as long as 10,000"], growth(Path(name))), end="\n\n")
        print(table(["3 GiB of external weights", "peak MiB"], heavy(Path(name))))
