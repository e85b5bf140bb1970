from itertools import product

import numpy as np
import pytest

from tests.helpers import random
from tests.opsets import oracles
from tests.opsets.plugin_checks import FORMS, check_plugin, in_form, plugin_model, why_kept


def check_sampler(sizes, mode, padding, aligned, form, ops):
    axes = len(sizes)
    inputs = in_form({"x": random(2, 3, *sizes), "grid": 0.8 * random(2, *(4, 6, 2)[:axes], axes)}, form)
    expected = oracles.grid_sample(*inputs.values(), mode, padding, aligned)
    flops = expected.size * 2 * (2, 0, 4)[mode] ** axes
    attrs = {"interpolation_mode": mode, "padding_mode": padding, "align_corners": aligned}
    if "mmdeploy" in ops:
        check_plugin("grid_sampler", inputs, expected, 0, form, flops, domain="mmdeploy", **attrs)
    if "bevformer" in ops:
        inputs["grid"] = 10 * np.moveaxis(inputs["grid"], -1, 1)
        check_plugin(f"GridSampler{axes}DTRT2", inputs, expected, 0, form, flops + inputs["grid"].size, **attrs)


@FORMS
@pytest.mark.parametrize("sizes", [(5, 7), (4, 5, 7)])
def test_grid_samplers(sizes, form):
    check_sampler(sizes, 0, 0, 0, form, ["mmdeploy", "bevformer"])


@pytest.mark.parametrize(("mode", "padding", "aligned"), list(product(range(3), range(3), range(2))))
def test_every_mode_of_sampling(mode, padding, aligned):
    check_sampler((5, 7), mode, padding, aligned, 20 if aligned else 13, ["bevformer"])
    if mode != 2:
        check_sampler((4, 5, 7), mode, padding, aligned, 13, ["mmdeploy"])


def test_modes_that_do_not_exist():
    inputs = {"x": random(1, 1, 2, 2, 2), "grid": random(1, 3, 2, 2, 2)}
    assert "volumes" in why_kept(plugin_model("GridSampler3DTRT", inputs, interpolation_mode=2)[0])
    assert "padding_mode is 7" in why_kept(plugin_model("GridSampler3DTRT", inputs, padding_mode=7)[0])


@FORMS
def test_rotation(form):
    inputs = in_form({"image": random(3, 5, 7), "angle": np.array([33.0]), "centre": np.array([3.0, 1.5])}, form)
    expected = oracles.rotate(inputs["image"], 33, (3, 1.5), is_nearest=False)
    check_plugin("RotateTRT", inputs, expected, 0, form, 8 * 105, interpolation=0)


def test_nearest_rotation_about_a_centre_outside_the_image():
    inputs = {"image": random(3, 5, 7), "angle": np.array(-9.3, np.float32), "centre": np.array([10, 12])}
    expected = oracles.rotate(inputs["image"], -9.3, (10, 12), is_nearest=True)
    assert 0 < np.count_nonzero(expected) < expected.size
    check_plugin("RotateTRT2", inputs, expected, 0, flops=0, stored=["centre"], interpolation=1)


def test_a_quarter_turn_is_counter_clockwise():
    inputs = in_form({"image": random(2, 4, 4), "angle": np.array(90.0), "centre": np.array([2.0, 2.0])}, 13)
    check_plugin("RotateTRT", inputs, np.rot90(inputs["image"], axes=(1, 2)), 0, stored=["angle", "centre"])


GEOMETRY = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2]}
CONV_MACS = (2 * 6 * 3 * 5) * 2 * (3 * 2)


def conv_inputs():
    shapes = {"x": (2, 4, 5, 7), "offset": (2, 24, 3, 5), "mask": (2, 12, 3, 5), "weight": (6, 2, 3, 2), "bias": (6,)}
    return {name: random(*shape) for name, shape in shapes.items()}


def check_conv(op, inputs, form=13, flops=None, **attrs):
    expected = oracles.deform_conv(**{"mask": None, "bias": None} | inputs, **GEOMETRY)
    attrs = GEOMETRY | {"groups": 2, "deform_groups": 2} | attrs
    check_plugin(op, inputs, expected, CONV_MACS, form, flops, stored=["weight", "bias"], **attrs)


@FORMS
def test_modulated_convolution(form):
    flops = 2 * CONV_MACS + 9 * (2 * 4 * 6 * 15) + 180
    check_conv("ModulatedDeformableConv2dTRT", in_form(conv_inputs(), form), form, flops)


@pytest.mark.parametrize("domain", ["mmdeploy", "mmcv"])
def test_the_convolutions_of_mmcv(domain):
    inputs = conv_inputs()
    del inputs["bias"]
    check_conv("MMCVModulatedDeformConv2d", inputs, domain=domain)
    del inputs["mask"]
    extra = {"padding": [1, 1, 0, 0]} if domain == "mmdeploy" else {"bias": 0, "im2col_step": 32}
    check_conv("MMCVDeformConv2d", inputs, domain=domain, **extra)


def test_offsets_that_do_not_suit_the_kernel():
    model, _ = plugin_model("ModulatedDeformableConv2dTRT2", conv_inputs(), **GEOMETRY | {"stride": [1, 1]})
    assert "3 positions on an axis where the kernel has 5" in why_kept(model)
