"""Steps that only move data."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.wide_graphs.growth import EIGHT_BIT, need
from workers.pipeline.formats.tflite.graph import Operator


def _bounds(net, x):
    begin, end = [0] * len(x.shape), list(x.shape)
    for axis in net.axes(x):
        begin[axis] = net.number(0, x.shape[axis] // 2)
        end[axis] = net.choice(end[axis], net.number(begin[axis] + 1, end[axis]))
    return begin, end


def plain_slice(net, x):
    begin, end = _bounds(net, x)
    if net.chance(0.5):
        return net.slice(x, begin, end)
    real = net.real[x][tuple(map(slice, begin, end))]
    return net.moved(
        "SLICE", [x, net.parameter(begin), net.parameter(real.shape)], real, schema.SliceOptionsT()
    )


def stepped_slice(net, x):
    return net.slice(x, *_bounds(net, x), [net.choice(1, 1, 2, 2, 3) for _ in x.shape])


def masked_slice(net, x):
    """One axis is reversed, or dropped."""
    axis, rank = net.axis(x), len(x.shape)
    begin, steps, whole = [0] * rank, [1] * rank, (1 << rank) - 1
    if net.chance(0.5):
        steps[axis] = net.choice(-1, -2)
        picked, options = slice(None, None, steps[axis]), schema.StridedSliceOptionsT(whole, whole)
    else:
        picked = begin[axis] = net.number(0, x.shape[axis] - 1)
        others = whole ^ 1 << axis
        options = schema.StridedSliceOptionsT(others, others, shrinkAxisMask=1 << axis)
    operands = map(net.parameter, (begin, np.add(begin, 1), steps))
    return net.moved("STRIDED_SLICE", [x, *operands], net.real[x][(*[slice(None)] * axis, picked)], options)


def _parts(net, kind, inputs, x, reals, options):
    parts = [net.tensor(kind.lower(), real, x.dtype, x.quantization) for real in reals]
    net.append(Operator(kind, inputs, parts, options))
    return parts


def split(net, x):
    axis = net.axis(x)
    size, count = x.shape[axis], net.choice(2, 2, 3)
    need(size > 1)
    if size % count == 0:
        parts = net.split(x, count, net.spelled(axis, x))
    else:
        cut = net.number(1, size - 1)
        inputs = [x, net.parameter([cut, size - cut]), net.parameter(axis)]
        parts = _parts(
            net, "SPLIT_V", inputs, x, np.split(net.real[x], [cut], axis), schema.SplitVOptionsT(2)
        )
    net.made += parts  # for later steps to use as operands
    return net.concat(parts[::-1], axis) if net.chance(0.2) else net.choice(*parts)


def unpack(net, x):
    axis = net.axis(x)
    need(len(x.shape) > 1 and x.shape[axis] <= 4)
    options = schema.UnpackOptionsT(x.shape[axis], axis)
    parts = _parts(net, "UNPACK", [x], x, np.moveaxis(net.real[x], axis, 0), options)
    net.made += parts
    return net.choice(*parts)


def pack(net, x):
    need(len(x.shape) < 5)
    parts, axis = [x, net.alike(x, x.shape)][:: net.choice(1, -1)], net.number(0, len(x.shape))
    return net.moved(
        "PACK", parts, np.stack([net.real[each] for each in parts], axis), schema.PackOptionsT(2, axis)
    )


def concat(net, x):
    axis, parts = net.choice(len(x.shape) - 1, net.axis(x)), [x]
    for _ in range(net.choice(1, 1, 2)):
        shape = list(x.shape)
        shape[axis] = net.choice(shape[axis], shape[axis], net.number(1, 9))
        parts.insert(net.number(0, len(parts)), net.alike(x, shape))
    if net.chance(0.02):
        shape[axis] = 0
        parts.append(net.tensor("empty", np.zeros(shape), x.dtype, x.quantization))
    return net.concat(parts, net.spelled(axis, x))


def _amounts(net, x, limits):
    axes = [1, 2] if len(x.shape) == 4 and net.chance(0.5) else net.axes(x)
    return [
        (net.number(0, limit), net.number(0, limit)) if axis in axes else (0, 0)
        for axis, limit in enumerate(limits)
    ]


def pad(net, x):
    amounts = _amounts(net, x, [net.choice(1, 2, 3) if size < 100 else 200 for size in x.shape])
    if net.chance(0.75):
        return net.pad(x, amounts)
    limits = np.iinfo(x.dtype)
    value = net.number(limits.min, limits.max)
    real = np.pad(
        net.real[x], amounts, constant_values=(value - x.quantization.zero_point) * x.quantization.scale
    )
    operands = [x, net.parameter(amounts), net.parameter([value], x.dtype, x.quantization)]
    return net.moved("PADV2", operands, real, schema.PadV2OptionsT())


def mirror_pad(net, x):
    return net.mirror_pad(
        x, _amounts(net, x, [min(size - 1, 3) for size in x.shape]), net.choice("REFLECT", "SYMMETRIC")
    )


def reshape(net, x):
    shape, left = [], x.size
    for _ in range(net.choice(0, 1, 1, 2, 2, 2)):
        shape.append(net.choice(*(size for size in range(1, 33) if left % size == 0)))
        left //= shape[-1]
    return net.reshape(x, [1] * net.chance(0.6) + net.random.permutation([*shape, left]).tolist())


def unit_axis(net, x):
    if 1 in x.shape and net.chance(0.6):
        axis = x.shape.index(1)
        return net.moved("SQUEEZE", [x], net.real[x].squeeze(axis), schema.SqueezeOptionsT([axis]))
    need(len(x.shape) < 5)
    axis = net.number(0, len(x.shape))
    return net.moved("EXPAND_DIMS", [x, net.parameter(axis)], np.expand_dims(net.real[x], axis))


def transpose(net, x):
    fixed = int(len(x.shape) > 2 and net.chance(0.7))
    return net.transpose(x, [*range(fixed), *net.random.permutation(range(fixed, len(x.shape))).tolist()])


def reverse(net, x):
    axis = net.axis(x)
    return net.moved("REVERSE_V2", [x, net.parameter([axis])], np.flip(net.real[x], axis))


def tile(net, x):
    need(net.dtype in EIGHT_BIT)
    counts = [net.choice(1, 1, 2, 3) for _ in x.shape]
    return net.moved("TILE", [x, net.parameter(counts)], np.tile(net.real[x], counts))


def broadcast(net, x):
    need(1 in x.shape)
    shape = [net.number(1, 3) if size == 1 else size for size in x.shape]
    y = net.moved("BROADCAST_TO", [x, net.parameter(shape)], np.broadcast_to(net.real[x], shape))
    net.last_operator().version = 2  # the first that exists
    return y


def gather(net, x):
    axis = net.axis(x)
    indices = net.random.integers(0, x.shape[axis], net.number(1, 6))
    if axis == 0 and net.chance(0.7):
        return net.moved("GATHER_ND", [x, net.parameter(indices[:, None])], net.real[x][indices])
    real = np.take(net.real[x], indices, axis)
    return net.moved("GATHER", [x, net.parameter(indices)], real, schema.GatherOptionsT(axis))


def scatter(net, x):
    need(net.dtype in EIGHT_BIT and len(x.shape) > 1 and x.shape[0] > 1)
    shape = (x.shape[0] + net.number(0, 2), *x.shape[1:])
    indices = net.random.permutation(shape[0])[: x.shape[0]]
    real = np.zeros(shape)
    real[indices] = net.real[x]
    operands = [net.parameter(indices[:, None]), x, net.parameter(shape)]
    return net.operator("SCATTER_ND", operands, real, quantization=x.quantization)


def depth_space(net, x):
    need(net.dtype in EIGHT_BIT and len(x.shape) == 4)
    (batch, height, width, depth), block = x.shape, net.choice(2, 2, 3)
    if height % block == width % block == 0:
        kind, options = "SPACE_TO_DEPTH", schema.SpaceToDepthOptionsT(block)
        blocks = (height // block, block, width // block, block)
        shape = (height // block, width // block)
    else:
        need(depth % block**2 == 0)
        kind, options = "DEPTH_TO_SPACE", schema.DepthToSpaceOptionsT(block)
        blocks, shape = (height, width, block, block), (height * block, width * block)
    real = net.real[x].reshape(batch, *blocks, -1).swapaxes(2, 3).reshape(batch, *shape, -1)
    return net.moved(kind, [x], real, options)


STEPS = (
    *(plain_slice, split, concat, pad, reshape, transpose) * 3,
    *(stepped_slice, depth_space) * 2,
    *(masked_slice, unpack, pack, mirror_pad, unit_axis, reverse, tile, broadcast, gather, scatter),
)
