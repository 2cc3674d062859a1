import html
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from examples.models import segmenter
from farm import Farm
from farm.report import charts
from farm.report.html import artifact_page
from farm.spec.build import FrontPoint
from farm.spec.options import BuildOptions, Limits
from farm.spec.request import Model
from farm.submission import build_request
from farm.targets import named_target
from tests.support.records import entry
from tests.support.sweeps import HOSTILE_NAMES, program, small_model


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Two runs, with awkward names, a CPU operator, regressions and failures."""
    target = named_target("himax-we2")
    with Farm(tmp_path_factory.mktemp("store") / "farm.db") as farm:
        for kernel, sram in ((3, None), (5, 4096)):
            requests = [
                build_request(Model(name, small_model(kernel=kernel, name=name)), target, BuildOptions())
                for name in HOSTILE_NAMES
            ]
            requests.append(build_request(Model("segmenter", segmenter()), target, BuildOptions()))
            requests.append(build_request(Model("tight", small_model()), target, BuildOptions(Limits(sram))))
            farm.run(requests, name=HOSTILE_NAMES[0])
        yield farm


def browse(path):
    """The page as Chromium has built it, and the lines of its console."""
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--enable-logging=stderr",
    ]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={path.parent / 'profile'}"]
    browser = program("chromium", "chromium-browser", "google-chrome")
    done = subprocess.run(
        [browser, *flags, "--dump-dom", path.as_uri()], capture_output=True, text=True, timeout=180
    )
    return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line]


def test_a_runs_page_opens_cleanly_and_names_stay_text(swept, tmp_path):
    page = swept.report(output=tmp_path / "run.html")
    dom, console = browse(page)
    assert console == []
    assert "<script" not in dom.replace(HOSTILE_NAMES[0], "")  # Chromium may leave < as it is in attributes
    for name in HOSTILE_NAMES:
        assert f'<th class="name">{html.escape(name, quote=False)}</th>' in dom
    for text in ("7 regressed", "ok -&gt; no_fit", "Trends over 2 runs", "RESIZE_BILINEAR", "SRAM over time"):
        assert text in dom

    # The page's policy turns any request into a console error, so a clean console means there was none.
    page.write_text(page.read_text("utf-8").replace("<main>", '<main><img src="logo.png">'), "utf-8")
    assert "Content Security Policy" in browse(page)[1][0]


def test_an_artifacts_page_draws_the_front_and_the_cascades(swept, tmp_path):
    detail = swept.show(model="=1+1")
    front = (FrontPoint(4000, 4000, 90000, "farm"), FrontPoint(9000, 9000, 80000, "vela", HOSTILE_NAMES[0]))
    layers = tuple(replace(layer, cascade=0 if layer.index else None) for layer in detail.layers)
    page = tmp_path / "artifact.html"
    page.write_text(artifact_page(replace(detail, front=front, layers=layers)), "utf-8")
    dom, console = browse(page)
    assert console == []
    assert [dom.count(f'class="{kind}"') for kind in ("mark farm", "mark vela", "band cascade")] == [1, 1, 1]
    [cascade] = charts.sram_chart(layers).cascades
    assert (cascade.start, cascade.end) == (layers[0].cycles, detail.entry.cycles)


def test_a_model_with_nothing_on_the_npu_has_a_page(swept, tmp_path):
    detail = swept.show(model="segmenter")
    assert "Partition" in artifact_page(replace(detail, layers=(), entry=replace(detail.entry, cycles=0)))
    assert "Pareto front" in Path(swept.report(detail.entry.short_id, output=tmp_path / "a.html")).read_text(
        "utf-8"
    )


def test_hundreds_of_layers_share_bars_that_lose_no_cycles(swept):
    detail = swept.show(model="=1+1")
    layers = tuple(
        replace(detail.layers[0], index=n, cycles=n, bound=("macs", "flash")[n % 2]) for n in range(440)
    )
    bars = charts.layer_chart(layers).bars
    assert (charts.RIGHT - charts.LEFT) / len(bars) >= 7
    assert sum(bar.stack[0][1] for bar in bars) == sum(range(440))
    assert bars[0].stack == [("flash", 21), ("macs", 12)]
    assert "Slowest: #439 CONV_2D" in artifact_page(replace(detail, layers=layers))


def test_a_peak_under_the_headline_is_accounted_for(swept):
    detail = swept.show(model="=1+1")
    peak, flash = max(layer.sram_bytes for layer in detail.layers), detail.entry.flash_bytes

    def page(sram, target=detail.target):
        return artifact_page(replace(detail, entry=replace(detail.entry, sram_bytes=sram), target=target))

    assert "layers peak at" not in page(peak)
    assert "The other 100 are gaps" in page(peak + 100)
    in_sram = page(peak + flash, named_target("ethos-u55-128", "Sram_Only").target)
    assert (f"keeps {flash:,} bytes of weights" in in_sram, "The other" in in_sram) == (True, False)


def test_a_trend_leaves_out_failures_and_other_estimators():
    history = [
        entry(cycles=1, cycles_by="vela"),
        entry(cycles=20),
        None,
        entry(status="failed"),
        entry(cycles=30),
    ]
    assert [value for _, _, value in charts.sparkline(history, "cycles")] == [20, 30]
    assert len(charts.sparkline(history, "sram_bytes")) == 3
