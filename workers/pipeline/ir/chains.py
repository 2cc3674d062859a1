"""Parts that can run as one chain, whose results pass from each to the next without being stored."""

from dataclasses import replace

from workers.npu.families import family_of
from workers.pipeline.ir.in_place import is_one_to_one, same_addresses
from workers.pipeline.ir.parts import Follower, Part
from workers.pipeline.ir.program import Program


def chains_of(program: Program) -> dict[tuple[int, int], Part]:
    """By the start and stop of a range of nodes, the one Part that does the work of them all."""
    chains = {}
    for start, chain in enumerate(program.nodes):
        stop = start + 1
        while isinstance(chain, Part) and (longer := _extended(chain, stop, program)):
            chain, stop = longer, stop + 1
            if _output_is_apart(chain):
                chains[start, stop] = chain
    return chains


def _extended(chain: Part, position: int, program: Program) -> Part | None:
    """The chain with the Part at that position on its end, if nothing else needs the chain's result."""
    part, passed, view = program.nodes[position], chain.tensors[-1], chain.views[-1]
    if not isinstance(part, Part) or part.tensors[:-1].count(passed) != 1 or (chain.table and part.table):
        return None
    slot = part.tensors.index(passed)
    overwritten = part.tensors[-1] == passed and same_addresses(part.views[-1], view)
    if not same_addresses(part.views[slot], view) or not (
        overwritten or program.lifetimes[1][passed] == position
    ):
        return None
    kernels = family_of(program.accelerator).chained(chain.kernels, part.kernel, slot)
    if kernels is None:
        return None
    followers = (*chain.followers, Follower(part.kernel, part.number, part.source))
    return replace(
        chain,
        kernel=kernels[0],
        tensors=(*chain.tensors[:-1], *part.tensors[:slot], *part.tensors[slot + 1 :]),
        table=chain.table or part.table,
        followers=tuple(
            each._replace(kernel=kernel) for each, kernel in zip(followers, kernels[1:], strict=True)
        ),
    )


def _output_is_apart(chain: Part) -> bool:
    """Arm's chains write over no input, except that of a first kernel which is one-to-one."""
    shared = [slot for slot, tensor in enumerate(chain.tensors[:-1]) if tensor == chain.tensors[-1]]
    return all(
        slot < len(chain.kernel.inputs)
        and is_one_to_one(chain)
        and same_addresses(chain.views[slot], chain.views[-1])
        for slot in shared
    )
