"""The docs' examples run, page by page and in order, and their links lead somewhere."""

import os
import re
import shutil

import pytest
from support import ROOT, run_python

pytestmark = pytest.mark.serial
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
OUTPUT = re.compile(r"^```output\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A page's Python blocks share one interpreter, and its shell blocks run between them.
RUNNER = """
import os, subprocess
for language, code in {blocks!r}:
    if language == "sh":
        subprocess.run(["bash", "-euc", code], check=True, env=os.environ)
    else:
        exec(code)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=os.path.basename
)
def test_examples_run(folder, page):
    shutil.copytree(ROOT / "examples", folder / "examples")
    script = RUNNER.format(blocks=BLOCK.findall(page.read_text()))
    done = run_python("-c", script, cwd=folder)
    assert done.returncode == 0, done.stderr
    printed = " ".join(f"{done.stdout} {done.stderr}".split())
    for shown in OUTPUT.findall(page.read_text()):
        pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("...")))
        assert re.search(pattern, printed), f"{shown}\nis not in\n{done.stdout}{done.stderr}"


def test_the_reference_is_that_of_the_docstrings():
    check = "from scripts import reference; assert reference.page() == reference.PAGE.read_text()"
    assert run_python("-c", check, cwd=ROOT).returncode == 0, "run python -m scripts.reference"


@pytest.mark.parametrize("page", PAGES, ids=os.path.basename)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
