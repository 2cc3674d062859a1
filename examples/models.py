"""Networks of the kinds that run on microcontrollers. They are untrained: only their structure is real."""

from collections.abc import Callable

from examples.builder import ModelBuilder
from workers.pipeline.graph.model import Tensor


def resnet(seed: int = 0, dtype: str = "int8") -> bytes:
    """A 32x32 image classifier with three residual blocks."""
    net = ModelBuilder(seed, dtype)
    x = net.conv(net.input((1, 32, 32, 3)), 16, activation="RELU")
    for depth, stride in ((16, 1), (32, 2), (64, 2)):
        branch = net.conv(net.conv(x, depth, stride=stride, activation="RELU"), depth)
        shortcut = x if stride == 1 else net.conv(x, depth, kernel=1, stride=stride)
        x = net.add(shortcut, branch, activation="RELU")
    return net.build(_classifier(net, x, 10))


def keyword_spotter(seed: int = 0, dtype: str = "int8") -> bytes:
    """Depthwise-separable convolutions over 49 frames of 10 audio features."""
    net = ModelBuilder(seed, dtype)
    x = net.conv(net.input((1, 49, 10, 1)), 64, kernel=(10, 4), stride=2, activation="RELU")
    for _ in range(4):
        x = net.conv(net.depthwise(x, activation="RELU"), 64, kernel=1, activation="RELU")
    return net.build(_classifier(net, x, 12))


def mobilenet(seed: int = 0, dtype: str = "int8", size: int = 96, width: int = 1, repeats: int = 1) -> bytes:
    """Inverted residual blocks in the manner of MobileNetV2. `width` and `repeats` scale it up."""
    net = ModelBuilder(seed, dtype)
    x = net.conv(net.input((1, size, size, 3)), 8 * width, stride=2, activation="RELU6")
    for depth in (8 * width, 16 * width, 24 * width, 32 * width):
        x = _inverted_block(net, x, depth, stride=2)
        for _ in range(repeats):
            x = net.add(x, _inverted_block(net, x, depth, stride=1))
    return net.build(_classifier(net, net.conv(x, 128 * width, kernel=1, activation="RELU6"), 2))


def autoencoder(seed: int = 0, dtype: str = "int8") -> bytes:
    """Fully connected layers around a narrow middle, as used to detect anomalies."""
    net = ModelBuilder(seed, dtype)
    x = net.input((1, 256))
    for depth in (96, 64, 8, 64, 96):
        x = net.fully_connected(x, depth, activation="RELU")
    return net.build(net.fully_connected(x, 256))


def upscaler(seed: int = 0, dtype: str = "int8") -> bytes:
    """Triples an image's size with a resize that Vela alone leaves to the CPU on Ethos-U55."""
    net = ModelBuilder(seed, dtype)
    x = net.conv(net.input((1, 16, 16, 3)), 16, activation="RELU")
    return net.build(net.conv(net.resize(x, (48, 48)), 3))


def segmenter(seed: int = 0, dtype: str = "int8") -> bytes:
    """Has one operator that stays on the CPU: a bilinear resize to an odd size, and to another scale."""
    net = ModelBuilder(seed, dtype)
    x = net.conv(net.input((1, 33, 33, 3)), 16, stride=2, activation="RELU")
    x = net.conv(net.depthwise(x, stride=2, activation="RELU"), 16, kernel=1, activation="RELU")
    x = net.resize(x, (20, 20), bilinear=True, align_corners=True)
    x.quantization = net.fit(net.real[x] * 1.25)
    return net.build(net.conv(x, 4))


def _inverted_block(net: ModelBuilder, x: Tensor, depth: int, stride: int) -> Tensor:
    expanded = net.conv(x, 4 * x.shape[3], kernel=1, activation="RELU6")
    return net.conv(net.depthwise(expanded, stride=stride, activation="RELU6"), depth, kernel=1)


def _classifier(net: ModelBuilder, x: Tensor, classes: int) -> Tensor:
    pooled = net.average_pool(x, (x.shape[1], x.shape[2]), stride=1)
    return net.softmax(net.fully_connected(pooled, classes))


EXAMPLES: dict[str, Callable[[], bytes]] = {
    make.__name__: make for make in (resnet, keyword_spotter, mobilenet, autoencoder, upscaler, segmenter)
}
