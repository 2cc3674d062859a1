"""Steps with weights or a window."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.wide_graphs.growth import MAX_VALUES, SIGNED, need
from workers.pipeline.formats.tflite.graph import ABSENT


def _window(net, x, dilates=True):
    """Mostly the usual kernels, strides and dilations, and now and then any that fit."""
    padding, axes = net.choice("SAME", "VALID"), []
    for size in x.shape[1:3]:
        kernel, stride, dilation = net.choice(1, 1, 2, 3, 3, 3, 5), net.choice(1, 1, 1, 2, 2, 3), 1
        if net.chance(0.12):
            kernel = net.number(1, size + 1 if size < 100 else 300)
        if net.chance(0.08):
            stride = net.number(4, 7)
        if dilates and kernel < 10 and net.chance(0.2 if size < 100 else 0.6):
            dilation = net.choice(2, 2, 3, 4) if size < 100 else net.choice(2, 16, 64, 128, 130)
        if padding == "VALID":
            kernel = min(kernel, (size - 1) // dilation + 1)
        axes.append((kernel, stride, dilation))
    kernel, stride, dilation = zip(*axes, strict=True)
    need(x.size * kernel[0] * kernel[1] < 60 * MAX_VALUES)
    return {"kernel": kernel, "stride": stride, "padding": padding} | (
        {"dilation": dilation} if dilates else {}
    )


def conv(net, x):
    x = net.image(x)
    return net.conv(x, net.depth(), activation=net.activation(), **_window(net, x))


def padded_conv(net, x):
    """Vela folds the PAD into the window, as for a causal convolution."""
    x = net.image(x)
    window = _window(net, x) | {"padding": "VALID"}
    amounts = []
    for kernel, dilation in zip(window["kernel"], window["dilation"], strict=True):
        total = (kernel - 1) * dilation
        before = net.choice(total, total // 2, net.number(0, total))
        amounts.append((before, total - before))
    padded = net.pad(x, [(0, 0), *amounts, (0, 0)])
    need(padded.size <= MAX_VALUES)
    return net.conv(padded, net.depth(), **window) if net.chance(0.7) else net.depthwise(padded, **window)


def batched_dilation(net, x):
    """A dilated convolution as TensorFlow spells it. Vela joins the three operators into one."""
    need(len(x.shape) == 4 and min(x.shape[1:3]) > 2)
    (batch, *sizes, depth), block = x.shape, net.choice(2, 2, 3)
    before = net.choice(block, block, 0, 2 * block)  # SAME, or causal either way
    crops = [(0, -size % block) for size in sizes]
    amounts = [(before, 2 * block - before + extra) for _, extra in crops]
    padded = np.pad(net.real[x], [(0, 0), *amounts, (0, 0)])
    height, width = (size // block for size in padded.shape[1:3])
    phases = padded.reshape(batch, height, block, width, block, depth).transpose(2, 4, 0, 1, 3, 5)
    blocks = net.parameter([block, block])
    spread = net.moved(
        "SPACE_TO_BATCH_ND", [x, blocks, net.parameter(amounts)], phases.reshape(-1, height, width, depth)
    )
    y = net.conv(spread, 8, padding="VALID") if net.chance(0.5) else net.depthwise(spread, padding="VALID")
    phases = net.real[y].reshape(block, block, batch, *y.shape[1:]).transpose(2, 3, 0, 4, 1, 5)
    real = phases.reshape(batch, y.shape[1] * block, y.shape[2] * block, -1)[:, : sizes[0], : sizes[1]]
    return net.moved("BATCH_TO_SPACE_ND", [y, blocks, net.parameter(crops)], real)


def wide_dense(net, x):
    """A row longer than the NPU's 65,536 channels. It is slow, so it is rare."""
    need(len(x.shape) == 4 and x.shape[0] == 1 and x.size // x.shape[3] >= 100 and net.chance(0.3))
    return net.fully_connected(net.conv(x, 66_000 // (x.size // x.shape[3]) + 1, kernel=1), 2)


def depthwise(net, x):
    x = net.image(x)
    return net.depthwise(
        x, activation=net.activation(), multiplier=net.choice(1, 1, 1, 2, 3), **_window(net, x)
    )


def pool(net, x):
    x = net.image(x)
    y = net.choice(net.max_pool, net.average_pool)(x, **_window(net, x, dilates=False))
    if net.chance(0.15):
        net.last_operator().options.fusedActivationFunction = schema.ActivationFunctionType.RELU
        net.real[y] = np.maximum(net.real[y], 0)
    return y


def transpose_conv(net, x):
    x = net.image(x)
    stride = net.choice((2, 2), (2, 2), (1, 1), (1, 2), (2, 1), (3, 3), (4, 4), (3, 2))
    kernel = net.choice((2, 2), (3, 3), (4, 4), (net.number(1, 5), net.number(1, 5)))
    padding = net.choice("SAME", "VALID") if min(np.subtract(kernel, stride)) >= 0 else "SAME"
    return net.transpose_conv(x, net.choice(1, 3, 8, 16), kernel, stride, padding=padding)


def fully_connected(net, x):
    keep_dims = len(x.shape) == 1 or net.chance(0.5)
    y = net.fully_connected(x, net.depth(), activation=net.activation(), keep_dims=keep_dims)
    if net.dtype != "int16" and net.chance(0.15):
        net.last_operator().inputs[2] = ABSENT
    return y


def matmul(net, x):
    need(net.dtype in SIGNED and len(x.shape) > 1)
    adjoint_x, adjoint_y = net.chance(0.2), net.chance(0.4)
    left = net.real[x].swapaxes(-1, -2) if adjoint_x else net.real[x]
    batches = net.choice(x.shape[:-2], x.shape[:-2], (), (1,) * len(x.shape[:-2]))
    other = net.operand((*batches, *(left.shape[-1], net.depth())[:: -1 if adjoint_y else 1]))
    real = left @ (net.real[other].swapaxes(-1, -2) if adjoint_y else net.real[other])
    return net.operator("BATCH_MATMUL", [x, other], real, schema.BatchMatMulOptionsT(adjoint_x, adjoint_y))


def attention(net, x):
    need(net.dtype in SIGNED and len(x.shape) in (2, 3, 4))
    fused = net.fully_connected(x, 3 * net.choice(4, 8, 16), keep_dims=True)
    query, key, value = net.split(fused, 3, len(x.shape) - 1)
    real = net.real[query] @ net.real[key].swapaxes(-1, -2)
    need(real.size <= MAX_VALUES)
    scores = net.operator("BATCH_MATMUL", [query, key], real, schema.BatchMatMulOptionsT(adjY=True))
    real = net.real[scores] @ net.real[value]
    return net.operator("BATCH_MATMUL", [scores, value], real, schema.BatchMatMulOptionsT())


def resize(net, x):
    x = net.image(x)
    mode, factor = net.number(0, 2), net.choice(2, 2, 2, 4, 3, 8, None)
    size = tuple(
        net.number(1, 2 * old) if factor is None else (old - 1) * factor + 1 if mode == 1 else old * factor
        for old in x.shape[1:3]
    )
    return net.resize(
        x, size, bilinear=net.chance(0.5), align_corners=mode == 1, half_pixel_centers=mode == 2
    )


STEPS = (
    *(conv, conv, conv, conv, padded_conv, depthwise, depthwise, pool, pool, pool),
    *(transpose_conv, fully_connected, fully_connected, matmul, attention, resize, resize),
    *(batched_dilation, wide_dense),
)
