"""The checks, for tests that hold their compiled files as bytes."""

from workers.pipeline.formats.images import read_image
from workers.pipeline.repair import streams
from workers.pipeline.verify import hazards, schedule, verdict


def check_hazards(file, *args, **options):
    return hazards.check_hazards(read_image(file), *args, **options)


def overwrites_input(file):
    return hazards.overwrites_input(read_image(file))


def check_schedule(lowering, file, origins=None):
    return schedule.check_schedule(read_image(lowering), read_image(file), origins)


def quick_verify(file, *args):
    return verdict.quick_verify(read_image(file), *args)


def verify(file, *args, **options):
    return verdict.verify(read_image(file), *args, **options)


def mend_streams(file):
    return streams.mend_streams(read_image(file)) or (file, [])
