"""The work and the traffic of a compiled file, by the cost model."""

from math import prod

from farm.spec.target import Target
from farm.spec.usage import PortUsage, Usage
from workers.npu.commands import CONSTANTS, INTERNAL, Dma, Storage
from workers.npu.cost.channels import dma_cycles
from workers.npu.cost.kernels import kernel_costs
from workers.pipeline.formats.tosa.read import CONVOLUTIONS
from workers.pipeline.graph.model import Model
from workers.pipeline.image import Image
from workers.pipeline.system import system_of
from workers.pipeline.verify.layers import WEIGHTED


def usage_of(image: Image, model: Model, target: Target) -> Usage:
    system, ports = system_of(target), (PortUsage(), PortUsage())

    def port(region: int) -> PortUsage:
        """Separate inputs and outputs lie where the arena does. The NPU's own memory has no port."""
        if region == INTERNAL:
            return PortUsage()
        return ports[system.region_ports[region] if region < len(system.region_ports) else target.arena_port]

    costs = kernel_costs(image.kernels, system)
    for kernel, cost in zip(image.kernels, costs, strict=True):
        for view in kernel.inputs:
            port(view.region).feature_map_read_bytes += prod(view.shape) * view.element_size
        if kernel.ofm.storage is Storage.MEMORY:
            port(kernel.ofm.region).feature_map_write_bytes += (
                prod(kernel.ofm.shape) * kernel.ofm.element_size
            )
        for span in kernel.weights + kernel.scales:
            port(span.region).weight_read_bytes += span.length
        ports[0].cycles += round(cost.port0)
        ports[1].cycles += round(cost.port1)
    for dma in (
        each for stream in image.streams.values() for each in stream.commands if isinstance(each, Dma)
    ):
        source, destination, size = (
            port(dma.source.region),
            port(dma.destination.region),
            prod(dma.counts) * dma.length,
        )
        source.cycles += round(dma_cycles(size, dma.source.region, system))
        if dma.source.region == CONSTANTS:
            source.weight_read_bytes += size
            destination.weight_write_bytes += size
        else:
            source.feature_map_read_bytes += size
            destination.feature_map_write_bytes += size
    compute = round(sum(max(cost.macs, cost.output) for cost in costs))
    constants = {id(stream.constants): len(stream.constants) for stream in image.streams.values()}
    return Usage(ports, compute, _weight_bytes(model), sum(constants.values()))


def _weight_bytes(source: Model) -> int:
    kinds = {*WEIGHTED, *CONVOLUTIONS}
    weights = {tensor for each in source.operators() if each.kind in kinds for tensor in each.inputs[1:2]}
    return sum(tensor.nbytes for tensor in weights if tensor.is_constant)
