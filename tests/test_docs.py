"""The pages' Python examples and the source's doctests run, and their links lead somewhere."""

import doctest
import importlib
import re
import shlex
import sys
from pathlib import Path

import pytest

import spectral_workflows
from spectral_workflows.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


# These need a store. The shell commands of the first run too, in order; tests/store/test_recipes.py has the others.
WITH_COMMANDS, WITH_SWEEPS, RECIPES = ["measures.md", "learning.md"], ["sweeps.md"], ["queries.md", "store.md"]
SOURCES = [
    (folder, path) for folder in (ROOT, ROOT / "workflows") for path in sorted(folder.glob("spectral_*/**/*.py"))
]


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in WITH_COMMANDS + WITH_SWEEPS))
        for page in PAGES
        if "python" in dict(blocks(page)) and page.name not in RECIPES
    ],
)
def test_examples_run(page, request, tmp_path, monkeypatch, capsys):
    """A block that starts with a file's name is saved as that file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    names = {}
    for language, text in blocks(page):
        if file := re.match(r"# (\w+\.py)\n", text):
            Path(file[1]).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(text, names)
        for line in text.splitlines() if language == "sh" and page.name in WITH_COMMANDS else ():
            words = shlex.split(line)[1:]
            cluster = ["cluster=address", f"cluster.address={request.getfixturevalue('scheduler_address')}"]
            assert main(words + cluster * (words[0] != "query") + ["figures=false"] * (words[0] == "run")) == 0, line
            assert len(capsys.readouterr().out.splitlines()) > (3 if words[0] == "query" else 0), line
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    "name",
    [
        ".".join(path.relative_to(folder).with_suffix("").parts)
        for folder, path in SOURCES
        if b">>>" in path.read_bytes()
    ],
)
def test_doctests(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted and not failed


def test_modules_are_still_found_where_they_were_released():
    from spectral_workflows.store.reader import Store

    assert (
        Store is spectral_workflows.store.Store is importlib.import_module("spectral_workflows.analysis.reader").Store
    )
    for old, new in spectral_workflows.aliases.ALIASES.items():
        assert importlib.import_module(f"spectral_workflows.{old}") is importlib.import_module(
            f"spectral_workflows.{new}"
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
