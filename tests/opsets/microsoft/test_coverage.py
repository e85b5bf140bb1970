"""Every operator that the installed ONNX Runtime can run on a CPU is counted, or is named here with the reason."""

from onnxruntime.capi import _pybind_state as runtime

from graphkit.ops import lookup, schema

SEARCH = (
    "it runs a whole decoder until the data say stop, with caches that only the runtime connects; cost that decoder"
)
LEFT_OUT = {
    **dict.fromkeys(("BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"), SEARCH),
    "SampleOp": "it is the runtime's own example of how to add an operator",
}


def is_counted(domain, name):
    return schema.is_standard(domain, name) or lookup(name, domain) is not None


def test_operators_with_a_cpu_kernel():
    kernels = {(each.domain, each.op_name) for each in runtime.get_all_opkernel_def() if "CPU" in each.provider}
    assert len(kernels) > 200
    assert {name for domain, name in kernels if not is_counted(domain, name)} == LEFT_OUT.keys()


def test_operators_of_the_layouts():
    domains = {"com.microsoft.nchwc", "com.ms.internal.nhwc"}
    layouts = {(each.domain, each.name) for each in runtime.get_all_operator_schema() if each.domain in domains}
    assert layouts and all(is_counted(*key) for key in layouts)
