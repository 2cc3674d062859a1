"""Runs what the README and the docs show.

A code block opts in with a comment on the line above it. `<!-- test: save NAME -->` writes it to that file.
`<!-- test: run -->` runs it: a `python` block as a script, the `$ ` lines of a `console` block, or each line
of any other. A command must succeed, unless it ends in `# exits N`. Each page has its own store and folder,
which starts with the example models in `models/`.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from examples.models import EXAMPLES

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^<!-- test: (run|save \S+) -->\n```(\w*)\n(.*?)^```", re.M | re.S)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "<!-- test:" in page.read_text("utf-8")
]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, make in EXAMPLES.items():
        (folder / f"{name}.tflite").write_bytes(make())
    return folder


def commands(language, text):
    """Each command of a block, and the exit code that it should give."""
    if language == "python":
        return [([sys.executable, "-c", text], 0)]
    lines = text.replace("\\\n", " ").splitlines()
    if language == "console":
        lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    codes = (re.search(r"# exits (\d+)$", line) for line in lines)
    return [
        (["bash", "-o", "pipefail", "-c", line], int(code[1]) if code else 0)
        for line, code in zip(lines, codes, strict=True)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_a_page_shows_works(page, models, tmp_path):
    text = page.read_text("utf-8")
    blocks = BLOCK.findall(text)
    assert len(blocks) == text.count("<!-- test:"), "A marker is misspelt, or not directly above a block"
    shutil.copytree(models, tmp_path / "models")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)}
    for action, language, content in blocks:
        if action != "run":
            (tmp_path / action.removeprefix("save ")).write_text(content, "utf-8")
            continue
        for command, expected in commands(language, content):
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == expected, f"{command[-1]}\n{done.stdout}{done.stderr}"
