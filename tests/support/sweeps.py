"""Small models and manifests for the tests of sweeps, queries and exports."""

import os
import shutil

import pytest

from examples.builder import ModelBuilder

HOSTILE_NAMES = [
    "</script><script>console.error(1)</script>",
    "=1+1",
    "*/ #error /*",
    "../x",
    "a\"b'c\\",
    "-é??/",
]


def small_model(seed=0, kernel=3, name=None):
    """`kernel` changes the second of its three layers alone. `name` is given to every result."""
    net = ModelBuilder(seed)
    tensors = [net.input((1, 16, 16, 8))]
    for size in (1, kernel, 1):
        tensors.append(net.conv(tensors[-1], 16, kernel=size))
    for number, tensor in enumerate(tensors):
        tensor.name = f"{name}{number or ''}" if name else tensor.name
    return net.build(tensors[-1])


def write_manifest(folder, models, *lines, targets=("ethos-u55-128", "himax-we2"), mode="build"):
    (folder / "models").mkdir(exist_ok=True)
    for name, data in models.items():
        (folder / "models" / f"{name}.tflite").write_bytes(data)
    head = [
        'name = "nightly"',
        'models = ["models/*.tflite"]',
        f"targets = {list(targets)}",
        f'mode = "{mode}"',
    ]
    (folder / "zoo.toml").write_text("\n".join([*head, *lines]))
    return folder / "zoo.toml"


def program(*names):
    for name in names:
        if found := shutil.which(name):
            return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
