"""From passes.yaml to passes, and running them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from graphkit import passes
from graphkit.analysis.cost.activations import ActivationCosts
from graphkit.analysis.inputs.bind import bind
from graphkit.analysis.inputs.fix import fix_inputs
from graphkit.analysis.inputs.spec import InputSpec, ShapeSpec, allow_removed_dims, spec_of, update_spec
from graphkit.analysis.shapes.open_sizes import check_given_sizes
from graphkit.errors import GraphkitError, UsageError, no_such, options_as_typed
from graphkit.formats.text import pairs
from graphkit.formats.yaml_file import choose, normal, read_yaml, with_keys
from graphkit.ir import Array, Graph
from graphkit.ir.hidden_uses import drop_stale_annotations, named_elsewhere
from graphkit.ir.to_proto import model_proto
from graphkit.ir.validation import ensure_valid
from graphkit.passes import Pass, Run, options
from graphkit.passes.annotate_costs import AnnotateCosts
from graphkit.passes.base import Snapshot
from graphkit.passes.finish import finish
from graphkit.report import Report

_KEYS = ("passes", "outputs", "shapes", "dims", "values", "ops")


class Step(NamedTuple):
    """One line of the run log."""

    name: str
    nodes_before: int
    nodes_after: int
    seconds: float
    changed: bool
    summary: str
    notes: tuple[str, ...]


@dataclass
class Result:
    """What a run did. `before` and `after` cost the graph as it was read and as it is now."""

    steps: list[Step]
    before: Report
    after: Report


@dataclass
class Pipeline:
    passes: list[Pass]
    outputs: tuple[str, ...] = ()
    shapes: dict[str, ShapeSpec] = field(default_factory=dict)
    dims: dict[str, int | str] = field(default_factory=dict)
    values: dict[str, object] = field(default_factory=dict)
    ops: tuple[Path, ...] = ()
    folder: Path = Path()

    @staticmethod
    def from_yaml(path: str | os.PathLike[str]) -> Pipeline:
        """`path` is a YAML file, or the name of a ready pipeline."""
        file = _located(Path(path))
        where, content = str(file), read_yaml(file)
        keys = with_keys({"passes": content} if isinstance(content, list) else content, _KEYS, "key", where)
        if "passes" not in keys:
            raise UsageError(f"{where} has no `passes:` list", hint="`graphkit init` writes an example")
        entries = keys["passes"] or []
        if isinstance(entries, Mapping):
            entries = [{name: given} for name, given in entries.items()]
        folder = file.absolute().parent
        operator_files = _read(options.names, keys.get("ops") or [], f"{where}: ops")
        return Pipeline(
            passes=[_read_pass(entry, where) for entry in (entries if isinstance(entries, list) else [entries])],
            outputs=_read(options.names, keys.get("outputs") or [], f"{where}: outputs"),
            shapes=_by_name(keys, "shapes", where),
            dims=_by_name(keys, "dims", where),
            values=_by_name(keys, "values", where),
            ops=tuple(folder / os.path.expanduser(name) for name in operator_files),  # noqa: PTH111
            folder=folder,
        )

    @options_as_typed()
    def run(
        self,
        graph: Graph,
        *,
        activation_costs: ActivationCosts = None,
        on_start: Callable[[str], None] | None = None,
        on_step: Callable[[Step], None] | None = None,
    ) -> Result:
        """Edit `graph` in place. What `load` was told of its inputs overrides the pipeline's own keys."""
        samples = self._prepare(graph)
        own_weights = (each.activation_costs for each in self.passes if isinstance(each, AnnotateCosts))
        run = Run(self.folder, activation_costs or next(own_weights, None))
        before = Report(run.costs(graph))
        allow_removed_dims(graph)
        if samples:
            update_spec(graph, feeds=samples)
        keeps_history = any(each.needs_history for each in self.passes)
        if keeps_history:
            run.history.append(Snapshot(None, model_proto(graph), spec_of(graph).feeds))
        steps = []
        for each in self.passes:
            if on_start:
                on_start(each.label)
            steps.append(_run_pass(each, graph, run))
            if keeps_history and steps[-1].changed:
                run.history.append(Snapshot(each, model_proto(graph)))
            if on_step:
                on_step(steps[-1])
        if samples:
            update_spec(graph, feeds=None)
        after = Report(run.costs(graph))
        finish(
            graph,
            run.activation_costs,
            declares_shapes=run.declares_shapes,
            annotates=run.annotates,
            measures=run.measures,
        )
        return Result(steps, before, after)

    def _prepare(self, graph: Graph) -> Mapping[str, Array] | None:
        """A rewrite relies on the given sizes, so from here on they are part of the graph.

        Returns the real inputs if they are only samples for a pass that `calibrates`.
        """
        graph.validate()
        if self.ops:
            from graphkit.formats.op_files import load_operators

            graph.model.operators = load_operators(self.ops) | graph.model.operators
            graph.touch()
        spec = spec_of(graph).over(InputSpec.of(self.shapes, self.dims, self.values))
        check_given_sizes(graph, spec)
        samples = bind(graph, spec).feeds if any(each.calibrates for each in self.passes) else None
        fix_inputs(graph, replace(spec, feeds=None) if samples else spec)
        return samples


def ready_pipelines() -> dict[str, Path]:
    folder = Path(str(resources.files("graphkit._pipelines")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def _located(path: Path) -> Path:
    if path.suffix.lower() in (".onnx", ".onnxtxt", ".pt", ".pt2"):
        raise UsageError(f"{path} is a model", hint="The pipeline comes first: graphkit run PIPELINE MODEL")
    if path.is_file() or path.is_fifo():
        return path
    ready = ready_pipelines()
    if path.suffix or len(path.parts) != 1:
        raise UsageError(
            f"there is no pipeline file {path}", hint=f"`graphkit init` writes one; ready ones are {', '.join(ready)}"
        )
    if normal(path.name) not in ready:
        raise no_such("pipeline", path.name, ready)
    return ready[normal(path.name)]


def _by_name(keys: Mapping[str, Any], key: str, where: str) -> dict[str, Any]:
    """A mapping, a list of mappings, or text as the command line takes it."""
    given = keys.get(key)
    entries = [] if given is None else given if isinstance(given, list) else [given]
    if all(isinstance(entry, Mapping) for entry in entries):
        found = {name: each for entry in entries for name, each in entry.items()}
        if len(found) < sum(map(len, entries)):
            raise UsageError(f"{where}: {key} has a name twice; keep one")
        return found
    if all(isinstance(entry, str) and ("=" in entry or ":" in entry) for entry in entries):
        return pairs(entries, f"{where}: {key}")
    if key == "shapes":  # of the only input
        return {"": given}
    raise UsageError(f"{where}: {key} must be `name: value` pairs, not {str(given)[:60]!r}")


def _read(reader: Callable[[Any], Any], given: object, where: str) -> Any:
    try:
        return reader(given)
    except ValueError as expected:
        raise UsageError(f"{where} must be {expected}, not {str(given)[:60]!r}") from None


def _read_pass(entry: object, where: str) -> Pass:
    name, given = entry, None
    if isinstance(entry, Mapping) and entry:
        (name, given), *siblings = entry.items()
        if siblings and given is not None:
            raise UsageError(f"{where}: {name!r} and {siblings[0][0]!r} are in one item; start each pass with `- `")
        given = dict(siblings) if siblings else given  # options that were indented too little
    name = choose(name, passes.NAMES, "pass", where)
    cls, where = passes.pass_class(name), f"{where}: {name}"
    known = {each.name: each for each in fields(cls)}  # type: ignore[arg-type]
    required = [key for key, each in known.items() if each.default is MISSING]
    main_option = required[0] if len(required) == 1 else getattr(cls, "main_option", None)
    if main_option and given is not None and not isinstance(given, Mapping):
        given = {main_option: given}
    chosen = {key: value for key, value in with_keys(given, known, "option", where).items() if value is not None}
    for key in required:
        if key not in chosen:
            raise UsageError(f"{where} needs the option {key!r}: {known[key].metadata['help']}")
    chosen = {key: _read(known[key].metadata["read"], value, f"{where}: {key}") for key, value in chosen.items()}
    try:
        return cls(**chosen)
    except UsageError as error:  # The options do not fit together.
        raise error.within(where) from None


def _run_pass(each: Pass, graph: Graph, run: Run) -> Step:
    nodes, revision, start = graph.count_nodes(), graph.model.revision, time.perf_counter()
    named = [value.name for value in named_elsewhere(graph)]
    try:
        summary, notes = each.run(graph, run)
        ensure_valid(graph)
        if dropped := drop_stale_annotations(graph, named):
            more = f" and {len(dropped) - 1:,} more" if dropped[1:] else ""
            notes = (*notes, f"quantization annotation of {dropped[0]!r}{more} dropped: it names a tensor that is gone")
    except GraphkitError as error:
        error.within(each.label)
        raise
    changed = graph.model.revision != revision
    return Step(each.label, nodes, graph.count_nodes(), time.perf_counter() - start, changed, summary, notes)
