"""Seeded networks with branches, strides, windows and odd sizes."""

import random

from examples.builder import ModelBuilder

DEPTHS = (3, 4, 8, 12, 16, 24, 32, 40, 64)


def random_model(seed):
    return _Grower(seed).model()


class _Grower:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.net = ModelBuilder(seed, self.random.choice(("int8", "int8", "int8", "uint8", "int16")))
        self.taps = []

    def model(self):
        pick = self.random.choice
        x = self.net.input((1, self.random.randint(9, 41), self.random.randint(5, 33), pick((1, 3, 8, 16))))
        layers = (
            self.conv,
            self.conv,
            self.depthwise,
            self.pool,
            self.residual,
            self.residual,
            self.branches,
        )
        layers += (self.function, self.window, self.upscale, self.gate, self.side_output, self.on_cpu)
        x = self.conv(x)
        for _ in range(self.random.randint(3, 7)):
            x = pick(layers)(x)
        return self.net.build(self.conv(x), *self.taps)

    def geometry(self, x, same_size=False, largest=5):
        kernel = tuple(min(self.random.choice((1, 2, 3, 3, largest)), size) for size in x.shape[1:3])
        if same_size or min(x.shape[1:3]) < 6:
            return {"kernel": kernel, "stride": 1, "padding": "SAME"}
        stride = self.random.choice((1, 1, 2, (2, 1), 3))
        return {"kernel": kernel, "stride": stride, "padding": self.random.choice(("SAME", "VALID"))}

    def conv(self, x, depth=None, same_size=False):
        geometry = self.geometry(x, same_size, largest=self.random.choice((5, 9)))
        dilates = geometry["stride"] == 1 and geometry["padding"] == "SAME" and self.random.random() < 0.25
        return self.net.conv(x, depth or self.random.choice(DEPTHS), dilation=1 + dilates, **geometry)

    def depthwise(self, x, same_size=False):
        return self.net.depthwise(x, activation="RELU", **self.geometry(x, same_size))

    def pool(self, x, same_size=False):
        return self.random.choice((self.net.max_pool, self.net.average_pool))(
            x, **self.geometry(x, same_size)
        )

    def residual(self, x):
        branch = self.depthwise(self.conv(x, same_size=True), same_size=True)
        combine = self.random.choice((self.net.add, self.net.sub, self.net.mul))
        return combine(*self.random.sample((x, self.conv(branch, x.shape[3], same_size=True)), 2))

    def branches(self, x):
        if self.random.random() < 0.3:
            return self.net.concat(
                [self.conv(x, 16, same_size=True) for _ in range(2)], self.random.choice((1, 2))
            )
        return self.net.concat([self.conv(x, same_size=True), self.pool(x, same_size=True), x])

    def function(self, x):
        if self.net.dtype == "uint8":
            return self.net.add(x, self.net.constant((1, 1, 1, x.shape[3])))
        return self.net.leaky_relu(x) if self.random.random() < 0.5 else self.net.unary("TANH", x)

    def window(self, x):
        if self.random.random() < 0.5:
            amounts = [(0, 0), *((self.random.randint(0, 3), self.random.randint(1, 2)) for _ in range(3))]
            return self.net.pad(x, amounts)
        begin = [0, *(self.random.randint(0, size // 3) for size in x.shape[1:])]
        return self.net.slice(
            x, begin, [1, *(size - self.random.randint(0, size // 3) for size in x.shape[1:])]
        )

    def upscale(self, x):
        if x.shape[1] * x.shape[2] > 400:
            return self.pool(x)
        if self.random.random() < 0.5:
            return self.net.transpose_conv(x, 16, self.random.choice((2, 3, 4)))
        return self.net.resize(x, (2 * x.shape[1], 2 * x.shape[2]), bilinear=self.random.random() < 0.3)

    def gate(self, x):
        return self.net.mul(x, self.net.conv(self.net.mean(x), x.shape[3], kernel=1))

    def side_output(self, x):
        self.taps.append(self.conv(x))
        return x

    def on_cpu(self, x):
        if self.net.dtype == "int16" or min(x.shape[1:3]) < 4:
            return x
        y = self.net.resize(x, (x.shape[1] + 2, x.shape[2] + 1), bilinear=True, align_corners=True)
        y.quantization = self.net.fit(self.net.real[y] * 1.25)  # no rule takes a resize that rescales
        return y
