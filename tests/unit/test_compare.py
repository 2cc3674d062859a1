from xml.etree import ElementTree

import pytest

from farm.report.changes import culprit_line, junit, markdown
from farm.spec.build import Placement
from farm.spec.errors import UsageError
from farm.spec.records import LayerCost
from farm.sweep.compare import Culprit, Delta, compare, pair_by_name
from farm.sweep.culprits import cpu_culprits, layer_culprits
from farm.sweep.ranking import best, stand_ins
from tests.support.records import entry


def judge(old, new, threshold=1.0):
    comparison = compare("a", "b", [(entry(**old), entry(**new))], threshold)
    return comparison.changes[0] if comparison.changes else None


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ({}, {"cycles": 1010}, "changed"),
        ({}, {"cycles": 1011}, "regressed"),
        ({}, {"cycles": 989}, "improved"),
        ({}, {"cycles": 500, "sram_bytes": 2100}, "regressed"),
        ({}, {"flash_bytes": 3100}, "regressed"),
        ({}, {"arena_bytes": 9000}, "regressed"),
        ({"cpu_ops": 200}, {"cpu_ops": 201}, "regressed"),
        ({}, {"status": "no_fit"}, "regressed"),
        ({"status": "failed"}, {}, "improved"),
        ({"status": "failed"}, {"status": "no_fit"}, "changed"),
        ({}, {"cycles": 9000, "cycles_by": "vela"}, "changed"),
        ({"board_cycles": 50}, {"cycles": 9000, "board_cycles": 40}, "improved"),
        ({"board_cycles": 50}, {"cycles": 10, "board_cycles": 60}, "regressed"),
        ({"board_cycles": 50}, {"cycles": 10, "fvp_cycles": 60}, "improved"),
    ],
)
def test_verdicts(old, new, verdict):
    assert judge(old, new).verdict == verdict


def test_equal_numbers_are_no_change_whatever_else_differs():
    assert judge({}, {"toolchain": "next", "model_sha256": "retrained"}) is None
    assert judge({"status": "failed"}, {"status": "failed"}) is None


def test_the_threshold_is_the_users():
    assert judge({}, {"cycles": 1100}, threshold=10).verdict == "changed"
    assert judge({}, {"cycles": 1001}, threshold=0).verdict == "regressed"
    with pytest.raises(UsageError):
        judge({}, {}, threshold=float("nan"))


def test_cycles_of_different_estimators_are_not_set_side_by_side():
    change = judge({}, {"cycles": 9000, "cycles_by": "vela"})
    assert change.deltas == ()
    assert "not compared" in change.note


def test_causes():
    assert judge({}, {"cycles": 1, "target_id": "u", "toolchain": "d"}).causes == ("target", "toolchain")
    assert judge({}, {"cycles": 1, "model_sha256": "n", "mode": "build"}).causes == ("model", "options")


def test_models_are_followed_by_name_and_listed_worst_first():
    old = [entry(model=name) for name in ("same", "slower", "slowest", "gone")]
    new = [
        entry(model="new"),
        entry(model="slower", cycles=1100),
        entry(model="slowest", cycles=2000),
        old[0],
    ]
    comparison = compare("a", "b", pair_by_name(old, new), 1)
    assert [(change.model, change.verdict) for change in comparison.changes] == [
        ("slowest", "regressed"),
        ("slower", "regressed"),
        ("new", "added"),
        ("gone", "removed"),
    ]
    assert comparison.unchanged == (("same", "board"),)


def costs(*layers):
    return [
        LayerCost(0, index, "CONV_2D", name, cycles, cycles) for index, (name, cycles) in enumerate(layers)
    ]


def blamed(metric, old, new):
    delta = Delta(metric, 1, 2, 100, True)
    return [(culprit.name, culprit.old, culprit.new) for culprit in layer_culprits(delta, old, new)]


def test_an_inserted_layer_is_blamed_and_not_those_that_it_moves():
    old, new = costs(("a", 10), ("b", 900)), costs(("a", 10), ("extra", 50), ("b", 900))
    assert blamed("cycles", old, new) == [("extra", None, 50)]


def test_renamed_layers_are_matched_by_place():
    old, new = costs(("a", 10), ("b", 900), ("c", 5)), costs(("x", 70), ("y", 901), ("z", 4))
    assert blamed("cycles", old, new) == [("x", 10, 70), ("y", 900, 901)]
    assert blamed("sram_bytes", old, new) == [("y", 900, 901)]


def test_an_operator_that_fell_to_the_cpu_is_named():
    old, new = (
        [Placement(0, 0, "EXP", "e", "cpu"), Placement(0, 1, "MEAN", "m", to)] for to in ("npu", "cpu")
    )
    assert [(culprit.operator, culprit.new) for culprit in cpu_culprits(old, new)] == [("MEAN", 1)]


def test_names_stay_text_in_junit_and_markdown():
    name = '</testcase>"|*a*<img>\x01'
    pairs = [(entry(model=name), entry(model=name, cycles=2000)), (entry(), entry())]
    comparison = compare("a", "b", pairs, 1)
    suite = ElementTree.fromstring(junit(comparison))[0]
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert [(case.get("name"), len(case)) for case in suite] == [(name.replace("\x01", "?"), 1), ("kws", 0)]
    assert r'\</testcase>"\|\*a\*\<img>' in markdown(comparison)


def test_a_converters_long_name_is_cut_to_its_telling_end():
    name = "MobilenetV1/MobilenetV1/Conv2d_13_pointwise/Relu6;MobilenetV1/bias"
    line = culprit_line(Culprit("cycles", 26, "CONV_2D", name, 10, 4010))
    assert line == "#26 CONV_2D +4,000 cycles: ...tV1/Conv2d_13_pointwise/Relu6"


def test_best_keeps_one_for_each_estimator():
    quick, slow, velas = entry(cycles=5), entry(cycles=9), entry(cycles=7, cycles_by="vela")
    assert set(best([slow, velas, quick])) == {quick, velas}


def test_an_estimate_that_omits_cpu_operators_does_not_win():
    whole = entry(cycles=900)
    assert best([entry(cycles=100, cpu_ops=1), whole]) == [whole]


def test_measurements_decide_only_where_both_have_one_of_a_kind():
    hopeful, proven = entry(cycles=5, board_cycles=90), entry(cycles=9, cycles_by="vela", board_cycles=80)
    assert best([hopeful, proven]) == [proven]
    assert best([hopeful, entry(cycles=9, fvp_cycles=1)]) == [hopeful]
    assert best([hopeful, entry(cycles=9)]) == [hopeful]


def test_an_earlier_version_of_a_model_does_not_stand_in():
    earlier, later = entry(cycles=1), entry(model_sha256="retrained")
    assert stand_ins([earlier, later], [later]) == [later]
    assert stand_ins([earlier, later], [entry(model_sha256="truncated", status="failed")]) == []


@pytest.mark.parametrize(
    ("latest", "earlier", "stands_in"),
    [
        ({}, {"options": '{"limits":{"sram":1},"goal":"sram"}'}, True),
        ({}, {"options": '{"keep_input":true}'}, True),
        ({"options": '{"keep_input":true}'}, {}, False),
        ({}, {"options": '{"int_io":true}'}, False),
        ({"options": '{"int_io":true}'}, {}, False),
        ({}, {"options": '{"vela":{"cop_format":"COP2"}}'}, False),
        ({}, {"target_id": "another clock"}, False),
    ],
)
def test_only_a_build_with_the_same_interface_stands_in(latest, earlier, stands_in):
    assert bool(stand_ins([entry(**earlier)], [entry(**latest)])) == stands_in
