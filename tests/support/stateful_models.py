"""Models with state or control flow."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from examples.builder import ModelBuilder
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import Operator, Subgraph, Tensor, constant


def accumulators(depths=(8,)):
    """Adds each input to resource variables, which CALL_ONCE sets."""
    net = ModelBuilder()
    x, setup = net.input((1, 4, 4, depths[0])), []
    net.append(Operator("CALL_ONCE", [], [], schema.CallOnceOptionsT(1)))
    for number, depth in enumerate((*depths[1:], 8)):
        handle, init_handle = (Tensor(f"{name}{number}", "resource", ()) for name in ("handle", "init"))
        state = net.tensor("state", net.real[x], "int8", x.quantization)
        name = schema.VarHandleOptionsT("", f"sum{number}")
        net.append(Operator("VAR_HANDLE", [], [handle], name))
        net.append(Operator("READ_VARIABLE", [handle], [state]))
        total = net.moved("ADD", [x, state], net.real[x], schema.AddOptionsT())
        net.append(Operator("ASSIGN_VARIABLE", [handle, total], []))
        first = constant(f"first{number}", np.full(x.shape, 20 + number, np.int8), x.quantization)
        setup += [
            Operator("VAR_HANDLE", [], [init_handle], name),
            Operator("ASSIGN_VARIABLE", [init_handle, first], []),
        ]
        x = net.conv(total, depth)
    model = net.model(x)
    model.subgraphs.append(Subgraph([], [], setup))
    return write_model(model)


def ends_on_cpu():
    """Two convolutions, and then a float result that the CPU makes."""
    net = ModelBuilder()
    return net.build(net.dequantize(net.conv(net.conv(net.input((1, 8, 8, 16)), 32, kernel=3), 16)))


def counted_loop():
    """Applies a convolution three times, in a WHILE."""
    net = ModelBuilder()
    x = net.input((1, 6, 6, 4))
    y = net.conv(x, 4)
    y.quantization = x.quantization
    model = net.model(y)
    body = model.main

    def scalar(name, value=None):
        return Tensor(name, "int32", (1,)) if value is None else constant(name, np.int32([value]))

    def image(name):
        return Tensor(name, "int8", x.shape, x.quantization)

    turn, following, tested, more = (
        scalar("turn"),
        scalar("next"),
        scalar("tested"),
        Tensor("more", "bool", (1,)),
    )
    body.inputs, body.outputs = [turn, x], [following, y]
    body.operators.append(Operator("ADD", [turn, scalar("one", 1)], [following], schema.AddOptionsT()))
    condition = Subgraph(
        [tested, image("unused")], [more], [Operator("LESS", [tested, scalar("n", 3)], [more])]
    )
    first, last = image("first"), image("last")
    loop = Operator("WHILE", [scalar("zero", 0), first], [scalar("turns"), last], schema.WhileOptionsT(1, 2))
    model.subgraphs, model.signatures = [Subgraph([first], [last], [loop]), condition, body], []
    return write_model(model)
