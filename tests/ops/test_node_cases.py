"""ONNX's own node tests, with their declared output shapes removed and their small inputs stored."""

import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import graphkit
from graphkit.ir import dtypes
from graphkit.ops import Composite, Operator, lookup

SMALL = 64


class Outcome(NamedTuple):
    wrong: list[str]
    is_complete: bool
    macs: object


def as_array(data):
    return numpy_helper.to_array(data) if isinstance(data, TensorProto) else data


def is_tensor(data):
    return isinstance(data, np.ndarray | np.generic)


def prepared(case, most_stored=SMALL):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, kept = model.graph, []
    for declared, data in zip(graph.input, map(as_array, case.data_sets[0][0]), strict=True):
        if is_tensor(data) and data.size <= most_stored and declared.type.HasField("tensor_type"):
            graph.initializer.append(numpy_helper.from_array(np.asarray(data), declared.name))
        else:
            kept.append(onnx.ValueInfoProto.FromString(declared.SerializeToString()))
    del graph.input[:], graph.value_info[:]
    graph.input.extend(kept)
    for declared in graph.output:
        declared.ClearField("type")
    model.ir_version = max(model.ir_version, 4)
    return model


def outcome(case):
    report = graphkit.analyze(prepared(case)).to_dict()
    wrong, is_shaped = [], True
    for declared, data in zip(case.model.graph.output, map(as_array, case.data_sets[0][1]), strict=True):
        if not is_tensor(data):
            continue
        found = report["tensors"][declared.name]
        shape = found["shape"]
        is_shaped &= shape == list(data.shape)
        differs = shape is not None and (
            len(shape) != data.ndim
            or any(isinstance(a, int) and a != b for a, b in zip(shape, data.shape, strict=True))
        )
        wanted_type = dtypes.NAMES.get(declared.type.tensor_type.elem_type)
        if differs or (wanted_type and found["dtype"] not in (None, wanted_type)):
            wrong.append(f"{case.name}: {declared.name} is {found}, not {wanted_type}{list(data.shape)}")
    return Outcome(wrong, is_shaped and report["status"] != "incomplete", report["totals"]["macs"])


@cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return collect_testcases(None)


@cache
def outcomes():
    return {case.name: outcome(case) for case in cases()}


def listed(path):
    """The cases that a file names, without those that the installed onnx lacks."""
    lines = (line.partition("#")[0].strip() for line in path.read_text().splitlines())
    return sorted({case.name for case in cases()}.intersection(lines))


def test_no_shape_or_type_is_wrong():
    assert [line for each in outcomes().values() for line in each.wrong] == []


def test_all_but_the_listed_are_fully_shaped_and_costed():
    lacking = [name for name, each in outcomes().items() if not each.is_complete]
    assert sorted(lacking) == listed(Path(__file__).with_name("incomplete_cases.txt"))


def test_an_operator_has_the_macs_of_its_function_body():
    found = outcomes()
    pairs = {name: (found[name.partition("_expanded")[0]], each) for name, each in found.items() if "_expanded" in name}
    macs = {name: (a.macs, b.macs) for name, (a, b) in pairs.items() if a.is_complete and b.is_complete}
    assert sum(a != 0 for a, _ in macs.values()) > 50
    assert {name: pair for name, pair in macs.items() if pair[0] != pair[1]} == {}


@pytest.mark.parametrize("domain", ["", "ai.onnx.ml"])
def test_every_standard_operator_has_a_shape_rule_and_a_stated_cost(domain):
    def is_covered(operator):
        kind = type(operator)
        has_shape = kind.shape is not Operator.shape or kind.infer is not Operator.infer
        return isinstance(operator, Composite) or (has_shape and kind.cost is not Operator.cost)

    names = {schema.name for schema in onnx.defs.get_all_schemas_with_history() if schema.domain == domain}
    operators = {name: lookup(name, domain) for name in sorted(names)}
    assert [name for name, operator in operators.items() if operator is None or not is_covered(operator)] == []
