"""The manual's links lead somewhere, its commands exist, and its short examples run."""

import re
import runpy
import shlex
import shutil

import pytest
from helpers import ROOT
from library import library_runs
from servers import service

from forewarn import read_runs, write_runs
from forewarn.adapters import Monitor
from forewarn.cli.commands import load_command
from forewarn.pipelines.quickstart import quickstart

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Each page's examples that need no server, download or data set, by some of their text and in order.
EXAMPLES = {
    "README.md": ["forewarn learn --out", "Auditor.load"],
    "docs/getting-started.md": ["Auditor.load"],
    "docs/own-runs.md": ["learn logs.jsonl --out", "Auditor.load"],
    "docs/guides/debug.md": ["--run shopping"],
    "docs/guides/extending.md": [
        "--rules rules.py",
        "runs/ruled/",
        "class Refunds",
        "tickets.py:convert",
        "monitor.begin",
    ],
    "docs/guides/gate.md": ["no_big_refund"],
    "docs/guides/live.md": ["Auditor.load", 'record="logs', "forewarn audit"],
    "docs/guides/serve.md": ["RemoteAuditor", "forewarn export"],
    "docs/reference/auditor.md": ["Auditor.load", "forewarn audit"],
    "docs/reference/data.md": ["data simulate", "practice_team", "data split", "data pairs"],
    "docs/reference/evaluation.md": ["eval auditor"],
    "docs/reference/frameworks.md": ["monitor.begin"],
    "docs/reference/judge.md": ["data debates"],
    "docs/reference/serving.md": ["forewarn export"],
}
NEEDS_MORE = re.compile(r"GSM8K|MODEL|--config gpu|forewarn (view|serve)")


def commands(code):
    lines = code.replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith("forewarn ")]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags_exist(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists() and (not anchor or anchor in anchors(path)), target
    for line in (line for _, code in FENCE.findall(page.read_text()) for line in commands(code)):
        _, name, *rest = shlex.split(line, comments=True)
        if name == "--version":
            continue
        command = load_command(name)
        command = command.commands[rest[0]] if hasattr(command, "commands") else command
        known = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        assert {word for word in rest if re.fullmatch(r"--?[a-z][a-z-]*", word)} <= known, line


@pytest.fixture(scope="module")
def quickstart_folder(recipe, tmp_path_factory):
    quickstart(recipe(), folder := tmp_path_factory.mktemp("quickstart"))
    return folder


@pytest.mark.parametrize("page", EXAMPLES)
@pytest.mark.slow
def test_short_examples_run(cli, page, quickstart_folder, scripted_auditor, tmp_path):
    shutil.copytree(quickstart_folder, tmp_path / "runs/quickstart")
    for name in ("runs.jsonl", "other.jsonl"):
        shutil.copy(quickstart_folder / "test.jsonl", tmp_path / name)
    write_runs(tmp_path / "logs.jsonl", library_runs())
    # The debugger's page names a run of the full quickstart.
    runs = read_runs(quickstart_folder / "test.jsonl")
    next(run for run in runs if not run.succeeded).id = "shopping-0-2-fault1"
    write_runs(tmp_path / "runs/quickstart/test.jsonl", runs)
    blocks = FENCE.findall((ROOT / page).read_text())
    if page == "docs/guides/live.md":
        cli("learn", "logs.jsonl")
    for language, code in blocks:
        if named := re.match(r"# (\w+\.py)", code):
            (tmp_path / named[1]).write_text(code)
        if (language, code[:9]) == ("json", '{"ticket"'):
            (tmp_path / "tickets.jsonl").write_text(code)
    for text in EXAMPLES[page]:
        language, code = next(block for block in blocks if text in block[1])
        if language == "python":
            with service(scripted_auditor) as url:
                exec(code.replace("http://127.0.0.1:8000", url), {"Monitor": Monitor})
            continue
        lines = [line for line in commands(code) if not NEEDS_MORE.search(line)]
        assert lines
        for line in lines:
            cli(*shlex.split(line, comments=True)[1:])


def test_the_python_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/python_reference.py"))
    assert script["PAGE"].read_text() == script["reference"](), "run scripts/python_reference.py"


def test_the_readme_leads_to_every_page_and_the_guides_stay_short():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)}" not in readme] == []
    guides = [ROOT / "docs/getting-started.md", ROOT / "docs/own-runs.md", *ROOT.glob("docs/guides/*.md")]
    assert sum(len(page.read_text().split()) for page in guides) < 6000


def test_the_pages_and_code_that_the_source_points_to_exist():
    files = [
        path for folder in ("src", "train", "data_prep", "eval") for path in (ROOT / folder).rglob("*.py")
    ]
    named = {
        name for path in files for name in re.findall(r"(?:docs|src)/[\w/-]+(?:\.md|\.py)?", path.read_text())
    }
    assert len(named) > 15 and [name for name in named if not (ROOT / name).exists()] == []
