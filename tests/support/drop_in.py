"""Compares what `farm vela` wrote with what `vela` did."""

from workers.npu.cost.stream import estimate_streams
from workers.pipeline.execute.device import Device
from workers.pipeline.execute.samples import TensorSpec, random_sample
from workers.pipeline.formats.images import read_image
from workers.pipeline.system import system_of
from workers.pipeline.verify.hazards import overwrites_input


def image_in(folder):
    return read_image(next(folder.glob("*_vela.tflite")).read_bytes())


def figures(folder, target):
    image = image_in(folder)
    footprint = image.footprint(target)
    return {
        "arena": footprint.arena_bytes,
        "SRAM": footprint.sram_bytes,
        "cycles": estimate_streams(
            [each.commands for each in image.streams.values()], system_of(target)
        ).cycles,
        "input overwritten": overwrites_input(image),
    }


def differences(theirs, ours, target):
    """Each way in which our folder is not as good as Vela's."""

    def listing(folder):
        return {
            each.name: each.suffix == ".csv" and each.read_text().splitlines()[0] for each in folder.iterdir()
        }

    def outputs(folder):
        device = Device(image_in(folder))
        specs = [*map(TensorSpec.of, device.image.model.main.inputs)]
        return [each.tobytes() for seed in (11, 12) for each in device.invoke(random_sample(specs, seed))]

    own, velas = figures(ours, target), figures(theirs, target)
    found = [f"{name} {own[name]} against {velas[name]}" for name in own if own[name] > velas[name]]
    if listing(ours) != listing(theirs):
        found.append(f"files or columns: {listing(ours)} against {listing(theirs)}")
    return found + ["outputs"] * (outputs(ours) != outputs(theirs))
