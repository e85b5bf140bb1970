"""ONNX's own node tests, converted to older and newer opsets and held against their expected values."""

from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphkit
from graphkit.errors import Unsupported
from graphkit.passes import Run
from graphkit.passes.convert_opset import ConvertOpset
from graphkit.passes.opset.draft import ADAPTERS
from graphkit.passes.opset.schemas import schema_at
from tests.helpers import run_onnx, whole_proto
from tests.ops.test_node_cases import as_array, cases, is_tensor, prepared

TARGETS = (24, 18, 13, 11, 9)
DECLINED = Path(__file__).with_name("declined_node_cases.txt")


def runnable(case):
    """The model with its small inputs stored, and the feeds for the others."""
    model = prepared(case)
    del model.graph.output[:]
    model.graph.output.extend(case.model.graph.output)
    given = {info.name: as_array(data) for info, data in zip(case.model.graph.input, case.data_sets[0][0], strict=True)}
    feeds = {info.name: given[info.name] for info in model.graph.input}
    return model, {name: np.asarray(data) if is_tensor(data) else data for name, data in feeds.items()}


def agree(found, expected):
    if isinstance(expected, list | tuple):
        return len(found) == len(expected) and all(map(agree, found, expected))
    found, expected = np.asarray(found), np.asarray(as_array(expected))
    if found.shape != expected.shape or expected.dtype.kind in "OUSbiu":
        return found.shape == expected.shape and found.tolist() == expected.tolist()
    tolerance = 1e-2 if expected.itemsize <= 2 else 1e-4
    return np.allclose(found.astype(float), expected.astype(float), 10 * tolerance, tolerance, equal_nan=True)


def fault(model, feeds, case):
    """Why a model fails its test, or nothing."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return f"invalid: {error}"
    try:
        results = run_onnx(model, feeds)
    except Exception as error:  # Its errors share no base class.
        return f"no kernel: {error}" if "NOT_IMPLEMENTED" in str(error) else f"does not run: {error}"
    return "" if agree(results, case.data_sets[0][1]) else "wrong values"


def is_excused(problem, without_conversion):
    """A case says nothing about the conversion if the checker or the runtime fails it as it is."""
    if problem.startswith("invalid"):
        return without_conversion.startswith("invalid")
    return problem.startswith("no kernel") or bool(without_conversion)


def targets_for(model, source):
    """Newest first. Of the opsets in which a lone node must come out alike, only the oldest is tried."""
    (node, *others), by_form = model.graph.node, {}
    if others or any(attribute.g.node for attribute in node.attribute):
        return TARGETS
    for target in TARGETS:
        schema = schema_at(node.op_type, target)
        if schema is None and None in by_form and target < 11:
            continue  # It is the same decomposition again, and those take most of the time.
        adapters = tuple(version <= target for op, version in ADAPTERS if op == node.op_type)
        sides = target >= 11, target > source
        by_form[schema and (len(schema.inputs), tuple(schema.attributes), adapters, sides)] = target
    return [target for target in by_form.values() if target != source]


@cache
def outcomes():
    """The faults, the newest opset that each case was declined for, and the number of right conversions."""
    faults, declined, right = [], {}, 0
    for case in cases():
        source = next((entry.version for entry in case.model.opset_import if not entry.domain), 0)
        if "_expanded" in case.name or not source or any(node.domain for node in case.model.graph.node):
            continue
        model, feeds = runnable(case)
        for target in targets_for(model, source):
            graph = graphkit.load(model)
            try:
                ConvertOpset(target, decompose=True, ir_version="oldest").run(graph, Run())
            except Unsupported:
                declined[case.name.removeprefix("test_")] = target
                break
            problem = fault(whole_proto(graph), feeds, case)
            right += not problem
            if problem and not is_excused(problem, fault(model, feeds, case)):
                faults.append(f"{case.name} from {source} to {target}: {problem[:300]}")
    return faults, declined, right


def test_every_converted_case_is_valid_and_gives_the_expected_values():
    faults, _, right = outcomes()
    assert faults == []
    assert right > 1000


def test_only_the_listed_cases_are_declined():
    listed = {}
    for line in DECLINED.read_text().splitlines():
        if not line.startswith("#"):
            target, *names = line.split()
            listed |= dict.fromkeys(names, int(target))
    present = {case.name.removeprefix("test_") for case in cases()}
    if not present >= listed.keys():
        pytest.skip("this release of onnx has other cases than those that were listed")
    assert outcomes()[1] == listed
