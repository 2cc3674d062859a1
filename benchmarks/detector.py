"""A detector with the layers of YOLOv8n and random weights, for timing."""

from examples.builder import ModelBuilder
from workers.pipeline.graph.model import Tensor


def detector(size: int = 256, classes: int = 80) -> bytes:
    """About 3.2 million weights. It ends at the heads' maps, before boxes are decoded."""
    net = ModelBuilder(0)

    def conv(x: Tensor, depth: int, kernel: int = 3, stride: int = 1) -> Tensor:
        x = net.conv(x, depth, kernel, stride)
        return net.mul(x, net.unary("LOGISTIC", x))

    def stage(x: Tensor, depth: int, blocks: int = 1, adds: bool = False) -> Tensor:
        parts = [*net.split(conv(x, depth, 1), 2)]
        for _ in range(blocks):
            branch = conv(conv(parts[-1], depth // 2), depth // 2)
            parts.append(net.add(parts[-1], branch) if adds else branch)
        return conv(net.concat(parts), depth, 1)

    def joined(small: Tensor, large: Tensor) -> Tensor:
        return net.concat([net.resize(small, (large.shape[1], large.shape[2])), large])

    levels = [conv(net.input((1, size, size, 3)), 16, stride=2)]
    for depth, blocks in ((32, 1), (64, 2), (128, 2), (256, 1)):
        levels.append(stage(conv(levels[-1], depth, stride=2), depth, blocks, adds=True))
    pools = [conv(levels[-1], 128, 1)]
    for _ in range(3):
        pools.append(net.max_pool(pools[-1], 5, 1, padding="SAME"))
    top = conv(net.concat(pools), 256, 1)
    middle = stage(joined(top, levels[3]), 128)
    maps = [stage(joined(middle, levels[2]), 64)]
    for skip in (middle, top):
        maps.append(stage(net.concat([conv(maps[-1], maps[-1].shape[3], stride=2), skip]), skip.shape[3]))
    heads = (net.conv(conv(conv(x, depth), depth), depth, 1) for x in maps for depth in (64, classes))
    return net.build(*heads)
