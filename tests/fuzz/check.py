"""Sends random models through the rewriting passes, and compares the results in ONNX Runtime.

`python -m tests.fuzz.check COUNT [FIRST_SEED]`, which `make fuzz` runs, tries more of them than the tests do.
"""

import sys
import time
from collections import Counter
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as failures

from graphkit.errors import ShapeError
from graphkit.passes.convert_opset import ConvertOpset
from graphkit.passes.decompose import Decompose
from graphkit.passes.fold_constants import FoldConstants
from graphkit.passes.opset.conversion import Blocked
from graphkit.passes.simplify import Simplify
from tests.fuzz.models import OPSETS, random_model, with_declarations
from tests.fuzz.operators import COMPOSITES
from tests.helpers import rewritten
from tests.passes.rules.checking import assert_same_results, interface

SIZES = ((0, 0), (0, 3), (2, 0), (1, 1), (2, 1), (3, 7), (5, 41))  # N and M
REFUSALS = (failures.Fail, failures.InvalidArgument, failures.RuntimeException, failures.NotImplemented)


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.enable_mem_reuse = False  # The runtime plans that by the declared shapes, stale or not.
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def feeds_at(model, trial):
    rng, sizes, feeds = np.random.default_rng(trial), dict(zip("NM", SIZES[trial], strict=True)), {}
    for info in model.graph.input:
        kind = info.type.tensor_type
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in kind.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
        feeds[info.name] = np.asarray(trial % 2 if dtype.kind == "b" else rng.normal(0, 2, shape)).astype(dtype)
    return feeds


def expected_runs(plain, declared):
    """Feeds and results, for each size at which the model runs to finite results whatever it declares."""
    try:
        sessions = [session(plain), session(declared)]
    except REFUSALS:
        return []
    runs = []
    for feeds in (feeds_at(plain, trial) for trial in range(len(SIZES))):
        with suppress(*REFUSALS):
            first, second = (each.run(None, feeds) for each in sessions)
            if all(np.isfinite(a).all() and np.array_equal(a, b) for a, b in zip(first, second, strict=True)):
                runs.append((feeds, first))
    return runs


def passes_full_check(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


def check(seed):
    """Raises at a fault. Returns how many comparisons each pass went through."""
    plain = random_model(seed)
    model = [plain, with_declarations(plain), with_declarations(plain, 1), with_declarations(plain, 2)][seed % 4]
    runs, compared = expected_runs(plain, model), Counter()
    target = OPSETS[seed // 12 % len(OPSETS)]
    for each in (Simplify(), FoldConstants(), Decompose(ops=COMPOSITES), ConvertOpset(target)) if runs else ():
        try:
            result, _ = rewritten(model, each)
            rewrite = session(result)
        except Blocked:
            continue
        except ShapeError:
            if any(all(data.size for data in feeds.values()) for feeds, _ in runs):
                raise
            continue  # The runtime lets shapes that do not fit pass if they are empty.
        except failures.NotImplemented:
            if isinstance(each, ConvertOpset):  # The runtime has fewer types at older opsets.
                continue
            raise
        try:
            onnx.checker.check_model(result, full_check=passes_full_check(model))
            assert interface(result)[1:] == interface(model)[1:]
            assert not isinstance(each, Simplify) or rewritten(result, each)[0] == result, "it was not finished"
            for feeds, expected in runs:
                assert_same_results(expected, rewrite.run(None, feeds), float64=1e-5)  # Some kernels use float32.
                compared[each.name] += 1
        except Exception as fault:
            fault.add_note(f"seed {seed}, {each.name}")
            raise
    return compared


def main(count, first):
    compared, faults = Counter(), 0
    for seed in range(first, first + count):
        try:
            found = check(seed)
        except Exception as fault:
            faults += 1
            text = " ".join([*getattr(fault, "__notes__", [f"seed {seed}"]), repr(fault)])
            print(text[:400], flush=True)
        else:
            compared += found + Counter(graphs=bool(found))
    print(f"seeds {first} to {first + count - 1}: {faults} faults; compared {dict(compared)}")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else int(time.time())))
