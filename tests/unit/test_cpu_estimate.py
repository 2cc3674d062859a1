"""The price of operators on the CPU."""

import numpy as np
import pytest

from benchmarks.cpu_rates.__main__ import assignment_for, count_recipe
from benchmarks.cpu_rates.operators import recipes
from examples.builder import ModelBuilder
from workers.pipeline.cpu.estimate import estimate_cpu, operator_cycles
from workers.pipeline.cpu.rates import RATES
from workers.pipeline.formats.images import read_image
from workers.pipeline.graph.model import Operator, Tensor
from workers.runners.qemu import run_in_qemu


def test_what_cannot_be_priced_has_no_price():
    x = Tensor("x", "int8", (1, 8))
    for operator in (
        Operator("CUSTOM", [x], [x], custom_code="Mine"),
        Operator("WHILE", [x], [x]),
        Operator("CONCATENATION", [x], [x]),  # it has no options
        Operator("ADD", [], []),
    ):
        assert operator_cycles(operator) is None


@pytest.mark.usefixtures("arm_firmware")
@pytest.mark.parametrize("kind", ["TANH", "GATHER", "FULLY_CONNECTED"])
def test_the_rates_hold_for_operators_that_they_were_not_fitted_to(kind):
    recipe = next(each for each in recipes() if each[:2] == (kind, "int8"))
    counted = count_recipe(*recipe, seed=1)
    errors = [abs(np.dot(RATES[work.kernel], work.loops) / count - 1) for work, count in counted]
    assert np.median(errors) < 0.1


@pytest.mark.usefixtures("arm_firmware")
def test_a_whole_model_is_within_a_quarter_of_the_firmwares_count():
    net = ModelBuilder()
    x = net.depthwise(net.conv(net.quantize(net.float_input((1, 24, 24, 3))), 16, stride=2))
    file = net.build(net.dequantize(net.softmax(net.fully_connected(net.max_pool(x), 10))))
    counted = run_in_qemu(assignment_for(file), count_instructions=True).result.cpu_instructions
    assert estimate_cpu(read_image(file)) == (pytest.approx(counted, rel=0.25), ())
