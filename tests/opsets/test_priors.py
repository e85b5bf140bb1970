import numpy as np
import pytest

from tests.helpers import random
from tests.opsets.plugin_checks import FORMS, check_plugin, in_form


@FORMS
@pytest.mark.parametrize("rest", [(), (4,)])
def test_gather_topk(form, rest):
    inputs = in_form({"x": random(2, 7, *rest), "indices": np.int32([[6, 0, 3], [1, 1, 5]])}, form)
    expected = inputs["x"][np.arange(2)[:, None], inputs["indices"]]
    check_plugin("GatherTopk", inputs, expected, 0, form, flops=0, domain="mmdeploy")


@FORMS
def test_grid_priors(form):
    inputs = in_form({"anchors": random(3, 4), "rows": np.zeros(2, np.int64), "columns": np.zeros(5, np.int64)}, form)
    shifts = [[8 * x, 16 * y] * 2 for y in range(2) for x in range(5)]
    expected = np.concatenate([inputs["anchors"] + shift for shift in shifts])
    options = {"stride_h": 16, "stride_w": 8, "static": ["anchors"], "domain": "mmdeploy"}
    check_plugin("GridPriorsTRT", inputs, expected, 0, form, flops=120, **options)
