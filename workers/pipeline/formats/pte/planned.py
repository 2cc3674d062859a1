"""ExecuTorch's planned memory: the tensors between its operators, which come on top of the scratch."""

from itertools import accumulate

from workers.pipeline.formats.pte.program import Call, Method

_CONVERSIONS = ("::quantize_per_tensor", "::dequantize_per_tensor")


def saved_by_integer_edges(method: Method) -> int:
    """About how much less the method would plan if its inputs and outputs were the quantised tensors."""
    conversions = [call for call in method.calls if _converts_edge(call, method)]
    if not conversions:
        return 0
    floats = {tensor for call in conversions for tensor in call.tensors if tensor in method.edges}
    return max(_peak(method, set()) - _peak(method, floats), 0)


def _converts_edge(call: Call, method: Method) -> bool:
    return call.label.endswith(_CONVERSIONS) and not method.edges.isdisjoint(call.tensors)


def _peak(method: Method, without: set[int]) -> int:
    """The most bytes that are needed at one time."""
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for time, call in enumerate(method.calls):
        for tensor in call.tensors:
            first.setdefault(tensor, time)
            last[tensor] = time
    changes = [0] * (len(method.calls) + 1)
    for tensor in (first.keys() & method.planned.keys()) - without:
        changes[first[tensor]] += method.planned[tensor]
        changes[last[tensor] + 1] -= method.planned[tensor]
    return max(accumulate(changes))
