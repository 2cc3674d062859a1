"""The rules for what Vela gets wrong, over seeded shapes, types, quantisation and NPUs."""

import pytest

from tests.support.miscompiled import FAULTS
from tests.support.rewrites import assert_exact_on_npu, assert_matches_reference
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.legalize.draft import Draft
from workers.pipeline.legalize.rule import Piece
from workers.pipeline.legalize.rules import REPAIR_RULES

BY_NAME = {rule.name: rule for rule in REPAIR_RULES}


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("case", FAULTS)
def test_vela_builds_the_rewrite_right(case, seed):
    net, output = case(seed)
    source = net.build(output)
    model = read_model(source)
    model.main.operators = next(BY_NAME[FAULTS[case]].rewrites(Piece(model.main.operators))).operators
    assert_matches_reference(source, assert_exact_on_npu(Draft(model).write(), net.target, 1), tolerance=1)


def test_every_rule_has_a_case():
    assert set(BY_NAME) == set(FAULTS.values())
