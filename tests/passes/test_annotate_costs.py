import numpy as np

from graphkit.passes.annotate_costs import AnnotateCosts
from graphkit.passes.fold_constants import FoldConstants
from tests.helpers import parsed, random, rewritten

TEXT = """g (float[N,4] x) => (float[N,3] y) { t = MatMul(w, eye) ["/head/Gemm"] y = Gemm(x, t, b) }"""
STORED = {"w": random(4, 3), "eye": np.eye(3, dtype=np.float32), "b": random(3)}


def metadata(part):
    return {entry.key: entry.value for entry in part.metadata_props}


def test_costs_join_the_existing_metadata():
    model = parsed(TEXT, **STORED)
    for part in (model, model.graph.node[1]):
        part.metadata_props.add(key="author", value="kept")
        part.metadata_props.add(key="graphkit.uncounted", value="outdated")
    written, _ = rewritten(model, FoldConstants(), AnnotateCosts())
    counts = {"author": "kept", "graphkit.macs": "12*N", "graphkit.flops": "27*N", "graphkit.params": "15"}
    assert metadata(written.graph.node[0]) == counts | {"graphkit.output_bytes": "12*N", "graphkit.module": "head"}
    assert metadata(written) == counts | {
        "graphkit.format": "1",
        "graphkit.status": "symbolic",
        "graphkit.weight_bytes": "60",
        "graphkit.peak_activation_bytes": "28*N",
        "graphkit.traffic_bytes": "28*N + 60",
        "graphkit.state_bytes": "0",
    }


def test_annotations_describe_the_model_as_it_is_written():
    annotated, _ = rewritten(parsed(TEXT, **STORED), AnnotateCosts())
    assert metadata(annotated)["graphkit.macs"] == "12*N + 36"
    assert metadata(rewritten(annotated, FoldConstants())[0])["graphkit.macs"] == "12*N"
    assert metadata(rewritten(annotated, dims={"N": 2})[0])["graphkit.macs"] == "60"
    assert metadata(rewritten(parsed(TEXT, **STORED), AnnotateCosts(), FoldConstants())[0])["graphkit.macs"] == "12*N"


def test_an_uncounted_node_has_a_reason_and_no_number():
    written, _ = rewritten(parsed("g (float[2] x) => (float[2] y) { y = Mystery(x) }"), AnnotateCosts())
    found = metadata(written.graph.node[0])
    assert (found["graphkit.macs"], metadata(written)["graphkit.status"]) == ("null", "incomplete")
    assert "Mystery" in found["graphkit.uncounted"]
