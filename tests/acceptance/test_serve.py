"""`farm serve` as a real process, in a real browser."""

import re
import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright

from farm import Farm
from farm.spec.jobs import sha256
from farm.spec.options import BuildOptions, Limits
from farm.spec.request import Model
from farm.submission import build_request
from farm.targets import named_target
from tests.support.cluster import ROOT, Cluster, farm_cli
from tests.support.services import wait_until
from tests.support.sweeps import HOSTILE_NAMES, program, small_model

NAMES = [*HOSTILE_NAMES, "..", "a&name=b#c%41", "line\r\nSet-Cookie: x", "long" * 40]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The address of a server on two runs, between which every model got slower, and its Farm."""
    folder, target = tmp_path_factory.mktemp("site"), named_target("himax-we2")
    with Farm(folder / "farm.db") as farm, Cluster(farm, folder) as cluster:
        for kernel, sram in ((3, None), (5, 4096)):
            data = small_model(kernel=kernel, name=NAMES[0])
            requests = [build_request(Model(name, data), target, BuildOptions()) for name in ("kws", *NAMES)]
            requests.append(build_request(Model("tight", data), target, BuildOptions(Limits(sram))))
            farm.run(requests, name=NAMES[0])
        server = cluster.start("serve", "--port", 0)
        wait_until(lambda: "Serving on" in server.log.read_text())
        yield re.search(r"http://127\.0\.0\.1:\d+/", server.log.read_text())[0], farm


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--no-proxy-server"])


@pytest.fixture
def page(browser):
    """A page on a phone, whose console must stay empty."""
    page, console = browser.new_page(viewport={"width": 375, "height": 700}), []
    page.on("console", lambda message: console.append(message.text))
    yield page
    page.close()
    assert console == []


def test_from_the_front_page_to_a_regression_its_layer_and_the_download(site, page):
    address, farm = site
    page.goto(address)
    page.get_by_role("link", name=f"{len(NAMES) + 2} regressed").click()
    page.locator("#changes tr", has_text="kws").get_by_role("link", name="regressed").click()
    page.get_by_role("link", name=re.compile(r"#1 CONV_2D \+[\d,]+ cycles")).click()
    detail = farm.show(model="kws")
    assert f"{detail.layers[1].cycles:,}" in page.locator("tr:target").inner_text()
    with page.expect_download() as started:
        page.get_by_role("link", name="Download the artifact").click()
    assert started.value.suggested_filename == "kws_vela.tflite"
    assert sha256(started.value.path().read_bytes()) == detail.entry.artifact
    assert detail.entry.artifact in page.locator("main").inner_text()


def test_hostile_names_stay_text_and_can_be_found(site, page):
    page.goto(site[0] + "models")
    links = {link.text_content(): link.get_attribute("href") for link in page.locator("main a").all()}
    for name in NAMES:
        shown = name.replace("\r", "")  # as HTML reads a line end
        page.goto(site[0] + links[shown][1:])
        assert page.locator("h1").text_content() == shown
        page.get_by_role("link", name="himax-we2").click()
        with page.expect_download() as started:
            page.get_by_role("link", name="Download the artifact").click()
        assert "/" not in started.value.suggested_filename
    page.get_by_role("searchbox").fill(NAMES[0])
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("/search"))
    assert page.locator("main a").all_text_contents() == [NAMES[0]] * 2  # the run, and the model


def test_every_page_fits_a_phone_and_has_no_script(site, page):
    address, farm = site
    old, new = (next(entry.request_id for entry in farm.artifacts(run, model=NAMES[-1])) for run in "12")
    paths = ["", "runs/2", f"changes/{old}/{new}", f"results/{new}", f"results/{new + 1}", "models", "queue"]
    for path in (*paths, f"model?name={NAMES[-1]}", f"search?q={farm.show(model='kws').entry.short_id}"):
        assert page.goto(address + path).ok
        assert page.locator("script").count() == 0
        too_wide = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
        assert page.locator("html, .card").evaluate_all(too_wide) == 0, path


def test_a_port_in_use_and_a_bad_name_are_plain_errors(site):
    port = site[0].rstrip("/").rpartition(":")[2]
    assert "Cannot listen" in farm_cli("serve", "--port", port, exit_code=2).stderr
    assert "no scheme, port or wildcard" in farm_cli("serve", "--allow-host", "*", exit_code=2).stderr


def test_no_other_command_loads_the_framework():
    script = (
        "import sys, farm.client, farm.cli.services; sys.exit(bool({'flask', 'waitress'} & {*sys.modules}))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
