"""Records a model with named sizes, and checks the formulas on a plain run at other sizes."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import torch

from graphkit.errors import GraphkitWarning, ModelError, UsageError
from graphkit.formats.torch.builder import Call, Ref
from graphkit.formats.torch.eager.live import graph_of, recorded_run
from graphkit.formats.torch.eager.run import Run
from graphkit.formats.torch.failure import NeedsWeights
from graphkit.formats.torch.formulas.ranges import another_point, essential
from graphkit.formats.torch.formulas.recorder import FormulaRecorder, Sized
from graphkit.formats.torch.formulas.sizes import OpenSizes
from graphkit.formats.torch.inputs.examples import Example, example_for
from graphkit.formats.torch.inputs.made_inputs import ATTEMPTS
from graphkit.formats.torch.request import Request
from graphkit.formats.torch.rules import Rules
from graphkit.ir import Graph
from graphkit.ops.aten import Move, rule_for
from graphkit.symbolic import Dim, Symbol, parse, variable

_GIVE_NUMBERS = "Give the sizes numbers, in --shape or with --dim"


def record_formulas(model: Any, request: Request, saved_inputs: list[Any], rules: Rules, path: Path | None) -> Graph:
    """The graph of a model whose `request` leaves some sizes as names."""

    def run_at(numbers: Mapping[str, int]) -> Run:
        example = example_for(model, request._replace(dims={**(request.dims or {}), **numbers}), saved_inputs)
        return recorded_run(model, example, rules)

    if isinstance(model, torch.jit.ScriptModule):
        name = next(iter(example_for(model, request, saved_inputs).numbers))
        raise UsageError("TorchScript runs only with numbers for its sizes", hint=f"Add --dim {name}=1")
    errors = []
    for attempt in range(ATTEMPTS):
        example = example_for(model, request, saved_inputs, attempt)
        try:
            run = recorded_run(model, example, rules, FormulaRun)
        except NeedsWeights:
            raise
        except ModelError as error:
            try:
                run_at(example.numbers)
            except ModelError as own_error:  # the model does not take these sizes at all
                errors.append(own_error)
                continue
            raise ModelError(f"with names for its sizes, {error.problem}", hint=_GIVE_NUMBERS) from error
        assert isinstance(run, FormulaRun)
        run.conclude(run_at)
        return graph_of(run, path)
    hint = "Check --shape and --dtype. To show sizes at which it runs, pass an example input from Python as well"
    raise ModelError(f"no sizes that were tried suit the model: {errors[0].problem}", hint=hint) from errors[0]


class FormulaRun(Run):
    recorder_class = FormulaRecorder
    recorder: FormulaRecorder

    def placed(self, example: Example, stack: ExitStack) -> Example:
        example = super().placed(example, stack)
        self.sizes = sizes = OpenSizes(example.numbers)
        self.recorder.open(sizes)

        def seen(name: str, item: Any) -> Any:
            if isinstance(item, list) and len(item) == 1:  # a script takes its image in a list
                return [seen(name, item[0])]
            shape = list(item.shape)
            for axis, formula in example.open_sizes[name].items():
                shape[axis] = sizes.integer(formula)
            return Sized(item, shape, sizes.names_in(shape), sizes)

        return example.with_inputs({name: seen(name, example.by_name[name]) for name in example.open_sizes})

    def conclude(self, run_at: Callable[[Mapping[str, int]], Run]) -> None:
        """Work out for which sizes the formulas hold, and check them on a plain run from `run_at`."""
        numbers = self.sizes.numbers
        self.conditions = essential(self.sizes.conditions(), numbers)
        point = another_point(self.conditions, numbers)
        try:
            plain = run_at(point)
        except ModelError:  # a limit may lie in a tensor's elements, as the length of a table of positions does
            plain = run_at(point := numbers)
        expected, recorded = _work(plain.recorder.calls), _work(_with_numbers(self.recorder.calls, point))
        if recorded != expected:
            differing = next((a for a, b in zip(expected, recorded, strict=False) if a != b), None)
            where = f", first at {differing[0]} in {differing[1] or 'the model'}" if differing else ""
            at = ", ".join(f"{name}={size}" for name, size in point.items())
            raise ModelError(
                f"the model has no formula: at {at} it does other work than one says{where}", hint=_GIVE_NUMBERS
            )
        if _copies(plain.recorder.calls) != _copies(self.recorder.calls):
            problem = "the model copies some tensors only at some sizes, so its formulas for bytes are approximate"
        elif ones := self._ones_that_save_copies(run_at):
            problem = (
                f"the model makes fewer copies at {ones}, so its formulas for bytes may be too high at a size of 1"
            )
        else:
            return
        warnings.warn(f"{problem}; those for MACs and FLOPs are not", GraphkitWarning, stacklevel=2)

    def _ones_that_save_copies(self, run_at: Callable[[Mapping[str, int]], Run]) -> str:
        """Moving an axis of length 1 leaves a tensor contiguous, so the sizes that may be 1 are tried at that."""
        point, copies = dict(self.sizes.numbers), _copies(self.recorder.calls)
        for name in point:
            if all(each.at({**point, name: 1}) for each in self.conditions):
                point[name] = 1
        ones = ", ".join(f"{name}=1" for name, size in point.items() if size == 1)
        try:
            return ones if ones and copies and _copies(run_at(point).recorder.calls) < copies else ""
        except ModelError:
            return ""

    def graph(self, path: Path | None) -> Graph:
        """A size that can have only one value appears as that number, except in the inputs."""
        single = {each.left: int(each.right) for each in self.conditions if each.fixes_a_size}
        self.recorder.calls = _with_numbers(self.recorder.calls, single)
        graph = super().graph(path)
        assert graph.model.modules is not None
        graph.model.modules.conditions = tuple(self.conditions)
        return graph


def _with_numbers(calls: list[Call], numbers: Mapping[str, int]) -> list[Call]:
    """The calls with these numbers in their results' shapes."""

    @cache
    def lookup(name: str) -> Dim:
        return numbers[name] if name in numbers else variable(Symbol(name, low=1))

    @cache
    def size(text: int | str) -> int | str:
        formula = text if isinstance(text, int) else parse(text, lookup)
        return formula if isinstance(formula, int) else str(formula)

    def changed(ref: Ref) -> Ref:
        return ref._replace(shape=ref.shape and tuple(map(size, ref.shape)))

    return [call._replace(results=list(map(changed, call.results))) for call in calls] if numbers else calls


def _copies(calls: list[Call]) -> int:
    """`contiguous` copies a slice of a padded tensor, for example, only where the padding is not empty."""
    return sum(call.op == "contiguous" for call in calls)


def _work(calls: list[Call]) -> list[tuple[str, str, list[Any]]]:
    """The calls that compute. torch skips some views and copies when it knows the sizes."""
    return [
        (call.op, call.stack[-1] if call.stack else "", [ref.shape for ref in call.results])
        for call in calls
        if not isinstance(rule_for(call.op), Move)
    ]
