"""`farm vela`: Vela's own build, checked and then tuned within its memory and its cycles."""

from collections.abc import Sequence
from typing import NamedTuple

from farm.api.exporting import Exporting
from farm.api.querying import Querying
from farm.drop_in.flags import Invocation, parse
from farm.drop_in.tables import layers_csv, summary, summary_csv
from farm.files import write_atomically
from farm.model_files import read_file
from farm.records import Result
from farm.spec.errors import ModelError, UsageError
from farm.spec.options import BuildOptions, Goal, Limits, TuneOptions, VelaOptions
from farm.spec.request import Model
from farm.spec.usage import Usage, UsageOptions
from farm.submission import Request, build_request


class StoodIn(NamedTuple):
    """What `farm vela` wrote, beside the build that `vela` would have."""

    result: Result
    velas: Result
    summary: dict[str, str | float]  # the row of the summary CSV
    files: tuple[str, ...]


class DropIn(Exporting, Querying):
    def vela(self, arguments: Sequence[str] | Invocation) -> StoodIn:
        """Do what `vela` would with these arguments. Raises `ModelError` if the model does not build."""
        asked = arguments if isinstance(arguments, Invocation) else parse(arguments)
        if asked is None:
            raise UsageError("Those flags ask about Vela itself, and compile nothing. Run `vela` for them.")
        source = read_file(asked.network)
        # The same operators stay on the CPU, so that the firmware's resolver and the comparison both hold.
        [velas] = self.run(
            [build_request(source, asked.target, BuildOptions(vela=asked.options, rewrite=False))]
        )
        if not velas.artifact:
            raise ModelError(velas.error)
        result = self._tuned(velas, asked) if _allows_rescheduling(asked.options) else velas
        file = asked.file("vela.npz" if asked.format == "raw" else "vela.tflite")
        [written] = self.get(result.artifact, output=file)
        if written.error:
            raise ModelError(written.error)
        detail, artifact = self.show(result.artifact), self._blob(result.artifact)
        request = Request(
            "usage", source, result.target, detail.target, UsageOptions(written.artifact or ""), (artifact,)
        )
        row = summary(asked, detail, self.ask(request, Usage))
        tables = {asked.file(f"summary_{asked.system_config}.csv"): summary_csv(row)}
        if asked.lists_layers:
            tables[asked.file("per-layer.csv")] = layers_csv(detail)
        for path, table in tables.items():
            write_atomically(path, table)
        return StoodIn(result, velas, row, tuple(map(str, (file, *tables))))

    def _tuned(self, velas: Result, asked: Invocation) -> Result:
        """A compiled file's tune keeps within its memory, and leaves its input intact if it did."""
        goal: Goal = "sram" if asked.options.optimise == "Size" else "cycles"
        options = TuneOptions(Limits(cycles=velas.cycles), goal)
        compiled = Model(velas.model, self._blob(velas.artifact))
        [tuned] = self.run([build_request(compiled, asked.target, options)])
        return tuned if tuned.artifact else velas


def _allows_rescheduling(options: VelaOptions) -> bool:
    """Our schedules cascade, buffer weights, reuse memory, and align tensors to 16 bytes in one region."""
    return not (
        {"Cascading", "WeightBuffering", "ReuseIFM"}.intersection(options.disabled_features)
        or options.tensor_allocator == "LinearAlloc"
        or options.cpu_tensor_alignment != VelaOptions().cpu_tensor_alignment
        or options.separate_io_regions
    )
