"""Arithmetic, comparison, logic and random numbers: one FLOP per output element and step."""

from math import prod

from graphkit.ir import Node
from graphkit.ops import Cost
from graphkit.ops.aten import Aten, Pointwise
from graphkit.symbolic import Dim

from . import aten, family

aten(
    "abs absolute add sub subtract rsub mul multiply div divide true_divide floor_divide fmod remainder neg negative",
    "pow float_power square sqrt rsqrt reciprocal exp exp2 expm1 log log10 log1p log2 logaddexp logaddexp2 logit xlogy",
    "ceil floor round trunc fix frac frexp ldexp nextafter sign sgn signbit copysign heaviside hypot gcd lcm",
    "sin cos tan sinh cosh sinc asin acos atan atan2 asinh acosh atanh arcsin arccos arctan arctan2 arcsinh arccosh",
    "arctanh deg2rad rad2deg angle polar conj_physical _conj_physical",
    "erf erfc erfinv lgamma mvlgamma digamma polygamma igamma igammac i0",
    "eq ne lt le gt ge not_equal less less_equal greater greater_equal isclose isfinite isinf isnan isneginf isposinf",
    "isreal maximum minimum fmax fmin masked_fill nan_to_num",
    "logical_and logical_not logical_or logical_xor bitwise_and bitwise_not bitwise_or bitwise_xor bitwise_left_shift",
    "bitwise_right_shift __and__ __or__ __xor__ __lshift__ __rshift__",
    "native_dropout_backward logit_backward",
)(Pointwise)

_SPECIAL = """
    airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 digamma entr erf erfc erfcx erfinv exp2 expm1 gammainc gammaincc
    gammaln i0 i0e i1 i1e log1p log_ndtr logit modified_bessel_i0 modified_bessel_i1 modified_bessel_k0
    modified_bessel_k1 multigammaln ndtr ndtri polygamma psi round sinc scaled_modified_bessel_k0
    scaled_modified_bessel_k1 spherical_bessel_j0 xlog1py xlogy zeta hermite_polynomial_h hermite_polynomial_he
    laguerre_polynomial_l legendre_polynomial_p
"""
aten(*(f"special_{name}" for name in _SPECIAL.split()))(Pointwise)
aten(*(f"special_{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"))(Pointwise)

_STEPS = {
    "addcdiv": 2, "addcmul": 2, "lerp": 3, "cross": 3, "linalg_cross": 3,
    "quantize_per_tensor": 2, "quantize_per_channel": 2, "dequantize": 2, "quantize_per_tensor_dynamic": 4,
    "fake_quantize_per_tensor_affine": 4, "fake_quantize_per_channel_affine": 4,
    "fake_quantize_per_tensor_affine_cachemask": 4, "fake_quantize_per_channel_affine_cachemask": 4,
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams": 4,
    "fused_moving_avg_obs_fake_quant": 6, "_fused_moving_avg_obs_fq_helper": 6,  # the range is observed too
}  # fmt: skip
_CROSS_PRODUCTS = ("cross", "linalg_cross")


@aten(*_STEPS.keys() - _CROSS_PRODUCTS)
class SeveralSteps(Pointwise):
    def cost(self, node: Node) -> Cost:
        """One FLOP per output element and step."""
        return Cost(other={"|Y|": node.output.size, "steps": _STEPS[family(node)]})


@aten(*_CROSS_PRODUCTS)
class CrossProduct(SeveralSteps):
    may_overwrite_input = False  # Each coordinate reads the other two.


@aten("bucketize searchsorted isin")
class Search(Pointwise):
    may_overwrite_input = False  # Each result may read all of an input.


@aten("diff")
class Difference(Aten):
    def cost(self, node: Node) -> Cost:
        """One subtraction per element of each round, and each round is one shorter than the last."""
        y, rounds = node.output, node.attrs.get("n", 1)
        shape = list(y.shape)
        shape[node.attrs.get("dim", -1)] = 1
        return Cost(other=rounds * y.size + rounds * (rounds - 1) // 2 * prod(shape))


@aten("bernoulli cauchy exponential geometric log_normal normal poisson random uniform")
@aten("rand rand_like randint randint_like randn randn_like randperm")
class Random(Aten):
    def is_random(self, node: Node) -> bool:
        return True

    def cost(self, node: Node) -> Cost:
        """One FLOP per number drawn."""
        return Cost(other={"|Y|": node.output.size})


@aten("multinomial")
class Multinomial(Random):
    def cost(self, node: Node) -> Cost:
        """A running total over the classes, and one FLOP per number drawn."""
        return Cost(other=[{"|X|": node.inputs[0].size}, {"|Y|": node.output.size}])


@aten("dropout alpha_dropout feature_dropout feature_alpha_dropout native_dropout")
class Dropout(Aten):
    may_overwrite_input = True

    def is_random(self, node: Node) -> bool:
        return bool(node.attrs.get("train", True) and node.attrs.get("p"))

    def cost(self, node: Node) -> Cost:
        """Nothing; in training, a draw and a product per element."""
        return Cost(other={"|X|": node.inputs[0].size, "FLOPs per element": 2 * self.is_random(node)})

    def traffic(self, node: Node) -> Dim:
        return super().traffic(node) if self.is_random(node) else 0
