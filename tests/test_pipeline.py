import random
from pathlib import Path

import pytest

import graphkit
from graphkit.errors import UsageError
from graphkit.passes.annotate_costs import AnnotateCosts
from graphkit.passes.fold_constants import FoldConstants
from graphkit.passes.infer_shapes import InferShapes
from tests import helpers

CLEAN = """\
passes:
  - infer_shapes
  - fold_constants: {max_bytes: 2048, skip: [Neg]}
  - annotate_costs
outputs: ["{stem} é.onnx"]
shapes: {x: 2x4}
"""


def read(tmp_path, content):
    (tmp_path / "p.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return graphkit.Pipeline.from_yaml(tmp_path / "p.yaml")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        "# a comment\n---\n" + CLEAN.replace("\n", "  # another\n"),
        CLEAN.replace("_", "-"),
        CLEAN.replace("passes", "Passes").replace("fold_constants", "FOLD_CONSTANTS").replace("max_bytes", "Max_Bytes"),
        CLEAN.replace("infer_shapes", "infer_shapes: {}").replace("annotate_costs", "annotate_costs:"),
        CLEAN.replace("2048", "2 KiB").replace("[Neg]", "Neg"),
        CLEAN.replace("2048", "2048e0"),
        *(CLEAN.replace("{x: 2x4}", shapes) for shapes in ("\n  - x: 2x4", "x=2x4", "\n  - x:2x4")),
        CLEAN.replace(" {max_bytes: 2048, skip: [Neg]}", "\n    max_bytes: 2048\n    skip: [Neg]"),
    ],
    ids=lambda content: "",
)
def test_files_as_people_save_them(tmp_path, content):
    pipeline = read(tmp_path, content)
    assert pipeline.passes == [InferShapes(), FoldConstants(max_bytes=2048, skip=("Neg",)), AnnotateCosts()]
    assert (pipeline.outputs, pipeline.shapes) == (("{stem} é.onnx",), {"x": "2x4"})


def test_yaml_1_1_surprises_stay_text(tmp_path):
    pipeline = read(tmp_path, "passes: [verify: {rtol: 1e-4}]\nshapes: {y: 0x3, no: [n, 010], 1: 2x2}")
    assert (pipeline.passes[0].rtol, pipeline.shapes) == (1e-4, {"y": "0x3", "no": ["n", 10], "1": "2x2"})


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "no `passes:` list"),
        ("passes:\n\t- infer_shapes", "line 2: it has a tab"),
        (CLEAN + "passes: []", "line 7: the key 'passes' appears twice"),
        (CLEAN + "Passes: []", "'passes' appears twice"),
        ("passes: [fold_constant]", "no pass 'fold_constant'. Did you mean 'fold_constants'"),
        ("passes: [fold_constants: {maxbyte: 1}]", "fold_constants: .*Did you mean 'max_bytes'"),
        ("passes: [fold_constants: {max_bytes: lots}]", "max_bytes must be a number of bytes"),
        ("passes: [convert_opset]", "needs the option 'version'"),
        ("passes: []\noutput: a.onnx", "Did you mean 'outputs'"),
        ("passes: []\noutputs:\n  - {stem}.onnx", "line 3"),
        ("passes: []\ndims: [1]", "dims must be"),
        ("passes: !!python/object/apply:os.getcwd []", "line 1"),
        (BOMB, "aliases"),
        ("passes: &loop [*loop]", "aliases"),
        ("passes: " + "[" * 5000, "nests"),
        ("#" * (2 << 20), "larger than"),
        (b"\x08\x0a\x12\x00", "not a YAML text file"),
    ],
    ids=lambda given: str(given)[:24],
)
def test_mistakes_name_the_file_and_the_cause(tmp_path, content, problem):
    with pytest.raises(UsageError, match=rf"p\.yaml.*{problem}"):
        read(tmp_path, content)


def test_fuzzed_pipelines_load_or_are_refused(tmp_path):
    rng, outcomes = random.Random(0), set()
    pieces = [*"{}[]:,-&*!|>'\"#\n\t ?", "null", "1e9", "true", "<<", "!!int ", "!!timestamp ", "passes"]
    for _ in range(500):
        start = rng.randrange(len(CLEAN))
        text = CLEAN[:start] + "".join(rng.choices(pieces, k=rng.randint(0, 3))) + CLEAN[start + rng.randint(0, 12) :]
        try:
            outcomes.add(type(read(tmp_path, text)))
        except UsageError:
            outcomes.add(UsageError)
    assert outcomes == {graphkit.Pipeline, UsageError}


def test_what_load_was_told_overrides_the_pipeline(tmp_path):
    model = helpers.parsed("g (float[n,4] x) => (float[n,3] y) { y = MatMul(x, w) }", w=helpers.random(4, 3))
    for keys in ("shapes: {x: 2x4}", "shapes: 2x4", "dims: {n: 2}", "shapes: {x: [rows, 4]}\ndims: {rows: 2}"):
        pipeline = read(tmp_path, f"passes: []\n{keys}")
        assert pipeline.run(graphkit.load(model)).after.total() == 24
        assert pipeline.run(graphkit.load(model, shapes="5x4")).after.total() == 60
        assert pipeline.run(graphkit.load(model, dims={"n": 5})).after.total() == 60
    assert pipeline.run(graphkit.load(model, dims={"rows": 5})).after.total() == 60


def test_ready_pipelines_are_found_by_name():
    root = graphkit.Pipeline.from_yaml(Path(__file__).parents[1] / "passes.yaml")
    assert graphkit.Pipeline.from_yaml("profile").passes == root.passes
    with pytest.raises(UsageError, match="Did you mean 'portable'"):
        graphkit.Pipeline.from_yaml("portabel")
