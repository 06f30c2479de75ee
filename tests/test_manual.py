"""The manual agrees with the code, and every link to it or in it leads somewhere."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import ROOT

EXAMPLE = ROOT / "docs/example"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = sorted([*ROOT.glob("*.md"), *MANUAL, *ROOT.glob("kernels/**/*.md")])
SOURCE_ROOTS = ("api", "benchmarks", "cli", "db", "engine", "kernels", "scripts", "tests", "worker")
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def name_of(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return FENCED.sub("", page.read_text())


def blocks(page, language):
    return [text for kind, text in FENCED.findall(page.read_text()) if kind == language]


def anchors(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(target, anchor):
    return target.exists() and (not anchor or anchor in anchors(target))


def relative_links(page):
    return [link for link in re.findall(r"\]\(([^)]*)\)", prose(page)) if "://" not in link]


def broken_links(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        return resolves(page.parent / path if path else page, anchor)

    return [link for link in relative_links(page) if not leads_somewhere(link)]


def broken_pointers(text):
    """The pages that a comment or a message names, and that do not exist."""
    found = re.finditer(r"(?<![\w/])(docs/[\w/-]+\.md)(?:#([\w-]+))?", text)
    return [each[0] for each in found if not resolves(ROOT / each[1], each[2])]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_page_or_heading_is_noticed(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# A job's `[build]`\n```sh\n# Comment\n```\n"
        "[a](#a-jobs-build) [b](a.md#a-jobs-build) [c](gone.md) [two\nlines](a.md#comment)"
    )
    assert broken_links(page) == ["gone.md", "a.md#comment"]


def test_every_pointer_from_the_source_resolves():
    files = [*ROOT.iterdir(), *(file for name in SOURCE_ROOTS for file in (ROOT / name).rglob("*"))]
    broken = {
        name_of(file): pointers
        for file in files
        if file.is_file() and file.suffix != ".pyc" and file != Path(__file__)
        if (pointers := broken_pointers(file.read_text(errors="replace")))
    }
    assert broken == {}


def test_a_pointer_to_a_missing_page_or_heading_is_noticed():
    text = "See docs/glossary.md, docs/gone.md and docs/glossary.md#gone."
    assert broken_pointers(text) == ["docs/gone.md", "docs/glossary.md#gone"]


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in relative_links(ROOT / "README.md")}
    assert set(MANUAL) - linked == set()


@pytest.fixture(scope="module")
def regenerated():
    return runpy.run_path(str(ROOT / "scripts/write_reference.py"))["regenerated"]


@pytest.mark.parametrize(
    "page", [page for page in MANUAL if "<!-- generated" in page.read_text()], ids=name_of
)
def test_the_generated_reference_is_current(page, regenerated):
    text = page.read_text()
    assert regenerated(text) == text, "Run .venv/bin/python scripts/write_reference.py"


def test_a_stale_table_is_noticed(regenerated):
    stale = "<!-- generated: settings -->\n| `OPPARITY_GONE` |\n<!-- end -->"
    assert "OPPARITY_GONE" not in regenerated(stale)
    assert "`OPPARITY_LEASE_SECONDS` | `30`" in regenerated(stale)


def test_the_quick_start_shows_the_examples_files():
    page = ROOT / "docs/quick-start.md"
    files = [(EXAMPLE / name).read_text() for name in ("refs.py", "models.py")]
    assert blocks(page, "python") == files
    assert "\n".join(blocks(page, "toml")) == (EXAMPLE / "opparity.toml").read_text()


@pytest.mark.slow
@pytest.mark.long
def test_the_example_prints_what_the_manual_quotes(tmp_path):
    """Only the words are compared, since the figures depend on the processor."""

    def words(text):
        lines = (line for line in text.splitlines() if "Replay:" not in line)
        return {re.sub(r"-?\d[\d.,e+-]*", "N", line) for line in lines}

    def check(folder):
        command = [sys.executable, "-m", "opparity_cli", "check", folder]
        return subprocess.run(command, capture_output=True, text=True)

    kernel = shutil.copytree(EXAMPLE, tmp_path / "faulty") / "ops/gelu.cc"
    kernel.write_text(kernel.read_text().replace("0.39894228f", "0.3989f"))
    correct, faulty = check(EXAMPLE), check(tmp_path / "faulty")
    assert (correct.returncode, faulty.returncode) == (0, 1)
    pages = ("README.md", "docs/quick-start.md", "docs/explanation/verdicts.md")
    quoted = "".join(text for page in pages for text in blocks(ROOT / page, "text"))
    assert words(quoted) - words(correct.stdout + faulty.stdout) == set()
