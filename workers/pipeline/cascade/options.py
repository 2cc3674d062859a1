"""Every heuristic constant of the search.

A wrong value costs memory, cycles or search time, and never correctness: each schedule is allocated exactly,
judged by the cost model and checked. Unless its comment gives a source, a value is a round number that was
set by hand. `python -m benchmarks.search_options` measures what halving and doubling each number does. On
three MLPerf Tiny models for U55-128, that never changed the least memory, or saved over 1.2% of the cycles.
Halving `bytes_per_step`, `most_budgets` or `budget_crowding` cost 6% to 12% more cycles at a tight budget.
"""

import math
from typing import NamedTuple

from msgspec import Struct

from workers.pipeline.cascade.stripes import StripeConfig


class Effort(NamedTuple):
    """How long the allocator works on one cover."""

    moves: int  # of one buffer in the order of allocation
    turns: int  # of one plan's direction
    steps: int  # in all turns together, since each spells out the whole schedule again


class SearchOptions(Struct, frozen=True):
    # Pricing a kernel before its neighbours are known.

    # The cycles to start a kernel or a DMA. More means fewer, larger stripes. It lies between the cost
    # model's figure and the top of its range, so that a schedule does not lean on a guess.
    start_cycles: int = 80
    # The cycles added for each block. The cost model adds none, so tiny blocks would win its ties.
    block_cycles: float = 3
    # The share of its time on the constants' port that a kernel loses to prefetches. More means that more
    # weights are copied to fast memory. Sharing the port by turns throughout would make it 1.
    contention: float = 0.3
    # The share of the gap between two kernels that stays exposed, however many blocks could hide it.
    # More means fewer kernels.
    exposed_share: float = 0.3
    # The bytes of commands for a stripe, for a further slice of channels and for a DMA, which are read
    # through the constants' port. They count the registers that usually change: more means fewer commands.
    kernel_command_bytes: int = 128
    slice_command_bytes: int = 64
    dma_command_bytes: int = 28

    # Block records, which keep only the blocks that win in a sample of situations.

    # The stripe heights and the deepest blocks of that sample. More make records longer and pricing slower.
    sampled_heights: tuple[int, ...] = (1, 2, 3, 4, 8, 16)
    sampled_depths: tuple[int, ...] = (16, 32, 64, 128)
    # The encoded bytes that one MAC step reads for one output channel, since a record serves any weights.
    # A step takes 32 weights, or 4 in a depthwise layer, and they compress to about three quarters.
    bytes_per_step: float = 24
    bytes_per_depthwise_step: float = 3

    # Weights.

    # The output channels in a slice of streamed weights. Thin slices need less room, and more commands.
    slice_depths: tuple[int, ...] = (16, 32, 48, 64, 96, 128, 256, 512)
    most_slices: int = 128  # of one Part, which bounds the length of the stream
    # The room for a slice over its expected size, as a factor and in bytes for each stream. Too little makes
    # a kernel read from flash after all. Encoding in another order changes a length by -3% to +1%.
    reencoding_margin: float = 1.025
    stream_overhead: int = 48
    # A striped plan holds a Part's weights in fast memory if the cycles that this saves are more than a
    # threshold times those of the copy. Each threshold gives another plan, from holding none to holding all.
    # The last is just under zero so that it takes in the weights that save nothing, or lose by a rounding:
    # their copy can be made earlier, while the constants' port is idle.
    hold_thresholds: tuple[float, ...] = (math.inf, 12.0, 2.5, -0.02)

    # Plans. The time of a search grows with the number of stripe configs and the length of a group.

    # Tall stripes are quicker and need larger buffers. Heights double, which keeps their number small.
    stripe_configs: tuple[StripeConfig, ...] = (
        StripeConfig(1, False),
        StripeConfig(2, False),
        StripeConfig(4, False),
        StripeConfig(4, True),
        StripeConfig(8, False),
        StripeConfig(8, True),
        StripeConfig(2, True),
        StripeConfig(16, True),
    )
    longest_group: int = 28  # in Parts: enough for seven inverted residual blocks
    # A group stops growing when its rolling buffers take this share of what whole tensors would.
    useful_buffer_share: float = 0.75
    # An operator that lowers to more Parts than this, as a transpose may, is left whole. It is above the 30
    # or so of a softmax.
    long_expansion: int = 48
    # The same for a matrix product, which has two Parts for each column, and gains more from stripes.
    long_product: int = 256
    # Nothing is striped where the live tensors are this many times smaller than the largest tensor that the
    # CPU sees, which is a floor on the arena. More finds no smaller arena, but leaves more room for weights.
    # On zoo models, 3 gave about the covers of 16 in half the time. That tensor is no floor on a cache.
    negligible_share: int = 3
    cache_negligible_share: int = 16
    # A group does not grow past a cut that is crossed by at most this share of the bytes that cross its end,
    # since two groups that meet there are about as small. Less means longer groups, and a slower search.
    cheap_cut_share: float = 1
    # How many sizes are tried above which a whole tensor saves fast memory, without and with a dedicated
    # cache, and the least ratio between two of them. All plans are costed again for each.
    saving_thresholds: int = 3
    cache_saving_thresholds: int = 7
    threshold_spacing: float = 1.8

    # Covers.

    # What a prefetched byte is worth to later plans, as a share of the time to fetch it. That is not known
    # when a plan is chosen, so the search follows one path near each extreme.
    prefetch_values: tuple[float, ...] = (0.02, 0.9)
    # What a cycle of a kernel's own use of the constants' port costs later prefetches. More means that more
    # weights are copied. Against 0, it saved 2% of six small models' cycles on a U85 with slow flash.
    port_price: float = 0.2
    # The leanest cover pays that many cycles for each byte in that top share of its budget: so many that it
    # stays out wherever it can, which leaves the allocator some freedom.
    crowded_share: float = 0.15
    crowding_cost: float = 1000

    # The front. Its time grows with the number of budgets.

    most_budgets: int = 20
    fewest_budgets: int = 4
    node_visits: int = 60_000  # budgets times nodes, so that programs of over 3,000 nodes get fewer
    # With more nodes than this, each cover takes seconds to spell out. It must then gain that factor in
    # cycles over the smaller ones, and is allocated once. Vela's sizes get no search of their own.
    long_program: int = 20_000
    long_program_gain: float = 1.005
    # Above 1, budgets lie closer together near the smallest, where a few bytes change the most.
    budget_crowding: float = 1.7
    # The largest budget holds the weights this many times over, for the gaps between their copies.
    weight_headroom: float = 1.1
    cache_range: int = 48  # the largest budget of a dedicated cache, over the smallest but zero
    # Sizes that people give a cache. The nearest budget moves to each, and Vela compiles for each.
    usual_caches: tuple[int, ...] = (32 << 10, 64 << 10, 128 << 10, 256 << 10)
    least_arena_stride: int = 4  # one in so many budgets of a cache also gets the cover with the least arena
    # A byte that the allocator wastes is only lost to prefetching, except in the smallest cover, where it
    # adds to the result.
    effort: Effort = Effort(moves=500, turns=3, steps=30_000)
    effort_for_smallest: Effort = Effort(moves=2000, turns=5, steps=200_000)
    # No plan is turned for an overflow of this share of the fast memory, which alignment alone can cause.
    harmless_overflow: float = 0.0005
    # The neighbours that an average move may look at. Where many buffers live at once, fewer moves are made.
    looks_per_move: int = 400
    # A copy starts at most this many steps before its use, which bounds the time to find memory for it.
    furthest_prefetch: int = 2000

    # The shortlist of proposals to generate, each of which costs an encoding of the weights.

    # The bytes of commands for a kernel: at least, typically and at most.
    stream_bytes_per_kernel: tuple[int, ...] = (40, 100, 200)
    # The proposals near a budget that compete with their real weights, and the kernels in all of them.
    most_rivals: int = 8
    rival_kernels: int = 40_000
    # Under a limit on cycles, the smallest point within each of these multiples of it is generated. A point's
    # cycles come from guessed weight sizes, which are off by a few percent either way.
    cycle_margins: tuple[float, ...] = (1.03, 1.0, 0.97)
    # The least gain in cycles for which a larger point is preferred: well inside the cost model's error.
    worth_more_memory: float = 1.005

    # Resident weights.

    # The shares of the spare memory that are tried for prefetching, in turn until one loses. The rest stays.
    prefetch_shares: tuple[float, ...] = (0, 0.08, 0.2, 0.45, 0.8)
    # The most of it that goes to tables and constant operands, unless the weights leave more. No prefetch
    # hides an operand's reads, so they come first, but a large one saves no more than weights do.
    constants_share: float = 0.25
    resident_rounds: int = 3  # of picking by stall, each of which plays the schedule again
    resident_finalists: int = 3  # proposals that are spelt out again for the weights that they keep

    @property
    def tallest_stripe(self) -> int:
        return max(config.rows for config in self.stripe_configs)


DEFAULT_SEARCH = SearchOptions()
