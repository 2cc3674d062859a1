"""Seeded small graphs over every operator that Vela or a rule takes, in every type and rank.

A graph is a few layers with data movement between them. Most faults lie where Vela merges the two.
"""

from contextlib import suppress

from tests.support.wide_graphs import arithmetic, gaps, logic, moves, state, windows
from tests.support.wide_graphs.growth import DTYPES, Growth, UnfitError

LAYERS = windows.STEPS + arithmetic.STEPS + logic.STEPS + state.STEPS
# One graph in five is mostly of what the rules rewrite.
_REWRITTEN = (*gaps.STEPS, windows.resize, arithmetic.divide, logic.select, windows.conv, arithmetic.binary)


def wide_graph(seed):
    net = Growth(seed, DTYPES[seed % len(DTYPES)])
    x, outputs = net.first_input(), []
    layers, endings, share = (
        (_REWRITTEN, gaps.ENDINGS, 0.25) if seed % 5 == 4 else (LAYERS, logic.ENDINGS, 0.1)
    )
    for _ in range(net.number(1, 4)):
        for _ in range(net.choice(0, 1, 1, 2)):
            x = _grown(net, x, moves.STEPS, outputs)
        x = _grown(net, x, layers, outputs)
    while net.chance(0.4):
        x = _grown(net, x, moves.STEPS, outputs)
    last = net.choice(*endings)(net, x) if net.chance(share) else x
    return net.finish([*outputs, last])


def _grown(net, x, steps, outputs):
    """The result of a step that suits `x`. Now and then `x` is an output too, or has a second reader."""
    if x in net.made and net.chance(0.12):
        outputs.append(x)
    elif net.chance(0.06):
        outputs.append(_step(net, x, windows.STEPS))
    net.made.append(_step(net, x, steps))
    return net.made[-1]


def _step(net, x, steps):
    while True:
        with suppress(UnfitError):
            return net.checked(net.choice(*steps)(net, x))
