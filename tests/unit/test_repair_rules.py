"""The rules for what Vela gets wrong, over seeded shapes, types, quantisation and NPUs."""

import pytest

from tests.support.miscompiled import FAULTS
from tests.support.rewrites import FAMILIES, assert_exact_on_npu, built, rules_used
from tests.support.zoo import SHARED
from workers.pipeline.legalize import rules
from workers.pipeline.legalize.rules import REPAIR_RULES


@pytest.mark.parametrize("case", FAULTS)
def test_the_kind_is_right_and_stays_on_the_npu(case, monkeypatch):
    # That rule also takes a batch of small images, and would leave the one for larger ones untried.
    monkeypatch.setattr(rules, "RULES", [each for each in rules.RULES if each.name != "bilinear-as-sums"])
    used = set()
    for seed in range(0, 9, 2):  # each family, and each type
        net, output = case(seed)
        used |= rules_used(assert_exact_on_npu(net.build(output), net.target, tolerance=1))
    assert FAULTS[case] in used


@pytest.mark.parametrize("path", sorted(SHARED.glob("faults/wrong_*.tflite")), ids=lambda path: path.stem)
def test_of_the_known_faults_only_a_division_ends_on_the_cpu(path):
    for target in FAMILIES:
        facts = built(path.read_bytes(), target).facts
        assert facts.checks.reference.result == "pass"
        assert {each.operator for each in facts.placements if each.where == "cpu"} <= {"DIV"}


def test_every_rule_has_a_case():
    assert {rule.name for rule in REPAIR_RULES} == set(FAULTS.values())
