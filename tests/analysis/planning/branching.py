"""Seeded graphs with branches, views and tensors of many sizes."""

import numpy as np

from tests.helpers import parsed, random


def branching_model(seed, nodes):
    rng = np.random.default_rng(seed)
    widths, lines, stored = {"x": 32}, [], {"rows": np.array([4, -1]), "flat": np.array([1, -1])}
    unused = {"x"}
    while len(lines) < nodes:
        name, names = f"t{len(lines)}", list(widths)
        a = names[-1 - min(rng.geometric(0.4) - 1, len(names) - 1)]
        kind, width = rng.choice(["MatMul", "MatMul", "Add", "Concat", "Tanh", "Softmax", "view"]), widths[a]
        b = rng.choice([each for each in names[-8:] if kind == "Concat" or widths[each] == width] or [a])
        if kind == "MatMul" or width > 256:
            width = 4 * int(rng.integers(1, 33))
            stored[f"w{name}"] = random(widths[a], width, seed=len(lines)) / widths[a] ** 0.5
            lines.append(f"{name} = MatMul({a}, w{name})")
        elif kind == "view":
            lines += [f"r{name} = Reshape({a}, rows)", f"{name} = Reshape(r{name}, flat)"]
        elif kind in ("Add", "Concat"):
            width += widths[b] if kind == "Concat" else 0
            lines.append(f"{name} = {kind}{' <axis = 1> ' if kind == 'Concat' else ''}({a}, {b})")
            unused.discard(b)
        else:
            lines.append(f"{name} = {kind}({a})")
        widths[name], unused = width, unused - {a} | {name}
    outputs = ", ".join(f"float[1,{widths[name]}] {name}" for name in sorted(unused))
    return parsed(f"g (float[1,32] x) => ({outputs}) {{ {' '.join(lines)} }}", **stored)
