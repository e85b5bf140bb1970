import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import graphkit
from graphkit.passes.decompose import Decompose
from graphkit.passes.fold_constants import FoldConstants
from tests.helpers import parsed, random, rewritten, run_onnx
from tests.opsets.microsoft.cases import BOTH_FLOATS, Case, Stored, integers, totals

N, BLOCK, ROWS = 6, 16, 2 * 5
SIZES = {2: "batch", 5: "seq"}


def scales(*shape):
    return Stored(np.abs(random(*shape)) / 100 + 0.001)


def matmul(k, bits=4, zeros=None, groups=None, *, has_bias=False, is_flat=False, wrap=Stored, **options):
    blocks = -(-k // BLOCK)
    if zeros is not None:
        zeros = integers(np.uint8, N, -(-blocks * bits // 8)) if zeros == "packed" else random(N, blocks) + 8
        zeros = wrap(zeros.ravel() if is_flat else zeros)
    weight = wrap(integers(np.uint8, N, blocks, BLOCK * bits // 8))
    inputs = [random(2, 5, k), weight, scales(N * blocks) if is_flat else scales(N, blocks), zeros, groups]
    inputs.append(Stored(random(N)) if has_bias else None)
    sizes = SIZES if wrap is Stored else {}
    return Case("MatMulNBits", inputs, sizes=sizes, K=k, N=N, bits=bits, block_size=BLOCK, **options)


def stored_types(model, size):
    return [tensor.data_type for tensor in model.graph.initializer if np.prod(tensor.dims) >= size]


@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize("k", [64, 48, 41])
@pytest.mark.parametrize(("bits", "kind"), [(2, "UINT2"), (4, "UINT4"), (8, "UINT8")])
def test_weights_keep_their_width_and_their_count(bits, kind, k, zeros):
    model = matmul(k, bits, zeros).check(ROWS * k * N, k * N, fold=True)
    assert stored_types(model, k * N) == [TensorProto.DataType.Value(kind)]


@pytest.mark.parametrize("dtype", BOTH_FLOATS)
def test_bias_and_flat_scales(dtype):
    matmul(48, zeros="packed", has_bias=True, is_flat=True, dtype=dtype).check(ROWS * 48 * N, 49 * N)


def test_fractional_zero_points():
    """They and the scales become operands of plain arithmetic, where they count as parameters."""
    matmul(41, zeros="float").check(ROWS * 41 * N, 41 * N, params_after=41 * N + 2 * N * 3)


GROUPS = np.random.default_rng(0).permutation(np.arange(48, dtype=np.int32) // BLOCK)


def test_reordered_groups():
    matmul(48, groups=Stored(GROUPS)).check(ROWS * 48 * N, 48 * N)


def test_reordered_groups_with_zero_points():
    """ONNX Runtime's CPU kernel drops the zero points here, so the definition is the oracle."""
    case = matmul(48, zeros="packed", groups=Stored(GROUPS))
    weight, factors, zeros, _ = map(onnx.numpy_helper.to_array, case.model.graph.initializer)
    weight, zeros = (np.stack([x & 15, x >> 4], -1).reshape(N, -1).astype(np.float32) for x in (weight, zeros))
    case.check(ROWS * 48 * N, 48 * N, [case.feeds["x0"] @ ((weight - zeros[:, GROUPS]) * factors[:, GROUPS]).T])


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_weights_that_are_fed(bits):
    matmul(41, bits, "packed", wrap=np.asarray).check(ROWS * 41 * N)


def test_weights_that_a_caller_may_replace_stay():
    case = matmul(32)
    case.model.graph.input.append(helper.make_tensor_value_info("x1", TensorProto.UINT8, [N, 2, 8]))
    case.check_refusal("freeze_initializers")


def test_a_weight_that_contradicts_its_attributes_is_an_error():
    inputs = [random(2, 32), Stored(integers(np.uint8, 7, 1, 16)), scales(16)]
    with pytest.raises(graphkit.GraphkitError, match="too small for K = 32 and N = 16"):
        Case("MatMulNBits", inputs, K=32, N=16, block_size=32).report()


def test_three_bits_stay():
    matmul(32, 3).check_refusal("3 bits")


def test_flops_are_those_of_the_float_product():
    inputs = [random(2, 32), Stored(integers(np.uint8, 16, 1, 16)), scales(16)]
    counts = totals(Case("MatMulNBits", inputs, K=32, N=16, bits=4, block_size=32).model)
    assert (counts["macs"], counts["flops"], counts["params"], counts["weight_bytes"]) == (1024, 2048, 512, 256 + 64)


@pytest.mark.parametrize(("transposed", "width"), [(1, 32), (0, N)])
def test_bitsandbytes_weights(transposed, width):
    inputs = [random(2, 5, width), Stored(integers(np.uint8, N * 16)), scales(N * 2)]
    case = Case("MatMulBnb4", inputs, sizes=SIZES, K=32, N=N, block_size=BLOCK, quant_type=1, transB=transposed)
    case.check_counts(ROWS * 32 * N, 32 * N)


IDS = np.random.default_rng(0).integers(-11, 11, (2, 5))


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "dtype"), [(2, np.float32), (4, np.float32), (4, np.float16), (8, np.float32)])
def test_embeddings_packed_in_bytes(bits, dtype, has_zeros):
    zeros = Stored(integers(np.uint8, 11, -(-3 * bits // 8))) if has_zeros else None
    inputs = [Stored(integers(np.uint8, 11, 48 * bits // 8)), IDS, scales(11, 3), zeros]
    case = Case("GatherBlockQuantized", inputs, sizes=SIZES, dtype=dtype, bits=bits, block_size=BLOCK)
    case.check(0, 11 * 48, fold=True)


@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
@pytest.mark.parametrize(("gather_axis", "quantize_axis", "grid"), [(0, 1, (20, 3)), (1, 0, (2, 41))])
def test_embeddings_of_a_narrow_type(kind, gather_axis, quantize_axis, grid):
    table, zeros = (
        Stored((integers(np.uint8, *shape) % 8).astype(helper.tensor_dtype_to_np_dtype(kind)))
        for shape in ((20, 41), grid)
    )
    attrs = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": BLOCK}
    Case("GatherBlockQuantized", [table, IDS, scales(*grid), zeros], sizes=SIZES, **attrs).check(0, 20 * 41)


def test_an_embedding_reads_only_the_rows_that_it_takes():
    case = Case("GatherBlockQuantized", [Stored(integers(np.uint8, 11, 24)), IDS, scales(11, 3)], block_size=BLOCK)
    assert totals(case.model)["traffic_bytes"] == IDS.size * (8 + 24 + 3 * 4 + 48 * 4)


def test_a_table_that_is_also_the_head_counts_once_and_is_stored_once():
    text = """g (int64[batch, seq] ids) => (float[batch, seq, 300] logits) {
        table = Reshape(weight, shape)
        x = com.microsoft.GatherBlockQuantized <bits = 4, block_size = 16> (table, ids, scales)
        logits = com.microsoft.MatMulNBits <K = 64, N = 300, bits = 4, block_size = 16> (x, weight, scales)
    }"""
    tensors = {"weight": integers(np.uint8, 300, 4, 8), "shape": np.int64([300, 32]), "scales": scales(300, 4).data}
    model = parsed(text, domains={"com.microsoft": 1}, **tensors)
    decomposed, _ = rewritten(model, Decompose(), FoldConstants())
    onnx.checker.check_model(decomposed, full_check=True)
    assert totals(model)["params"] == totals(decomposed)["params"] == 300 * 64
    assert stored_types(decomposed, 300 * 32) == [TensorProto.UINT4]
    np.testing.assert_allclose(run_onnx(decomposed, {"ids": IDS})[0], run_onnx(model, {"ids": IDS})[0], atol=1e-5)


def test_equal_weights_that_are_stored_twice_count_twice():
    product = "com.microsoft.MatMulNBits <K = 16, N = 16, bits = 4, block_size = 16>"
    text = f"g (float[2,16] x) => (float[2,16] y) {{ t = {product} (x, a, s) y = {product} (t, b, s) }}"
    weight = integers(np.uint8, 16, 1, 8)
    model = parsed(text, domains={"com.microsoft": 1}, a=weight, b=weight, s=random(16))
    assert totals(rewritten(model, Decompose())[0])["params"] == 2 * 16 * 16


@pytest.mark.parametrize("level", [0, 4])
def test_the_log_says_when_the_original_rounded_its_activations(level):
    _, result = rewritten(matmul(48, accuracy_level=level).model, Decompose())
    assert ("round activations to int8" in " ".join(result.steps[0].notes)) == (level == 4)
