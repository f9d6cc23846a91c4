import csv
import json
import re

import pytest
from helpers import ROOT, make_run
from library import call, library_run, library_runs, result, says

from forewarn import read_runs, write_runs
from forewarn.scanning.findings import TITLES

INVENTED = "renewLoan with an id that nothing supplied"
RULES = """
def long_id(step, run):
    if any(len(call.arguments.get("loan_id", "")) > 6 for call in step.tool_calls):
        return "the id is too long"

def any_renewal(step, run):
    if any(call.name == "renewLoan" for call in step.tool_calls):
        return "it renews"

def never(step, run):
    return None
"""


def scan(cli, runs, *options, code=0):
    write_runs("logs.jsonl", runs)
    return json.loads(cli("scan", "logs.jsonl", "--json", *options, code=code).out)


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def version(name, faults):
    """A run of each task, with that task's fault."""
    runs = [library_run(task, fault, attempt=1) for task, fault in enumerate(faults)]
    for run, fault in zip(runs, faults, strict=True):
        run.id, run.outcome = f"{name}-{run.id}", "failure" if fault else "success"
        run.meta = {"agent": {"Version": name}}
    return runs


def test_kinds_are_counted_and_ranked_by_their_lead_in_failed_runs(cli, tmp_path):
    runs = library_runs()
    # The commonest finding, which says nothing about the outcome.
    for run in runs:
        run.steps += [says("By the way, 2 + 2 = 5.")]
    summary = scan(cli, runs)
    kinds = {kind["kind"]: kind for kind in summary["kinds"]}
    assert [summary[key] for key in ("runs", "tasks", "failed", "succeeded")] == [120, 30, 90, 30]
    assert (kinds[INVENTED]["failed"], kinds[INVENTED]["succeeded"]) == (30, 0)
    assert kinds[INVENTED]["difference"]["value"] == 33.33 and kinds[INVENTED]["is_clear"]
    last = summary["kinds"][-1]
    assert (last["kind"], last["runs"], last["is_clear"]) == ("a reply with a wrong sum", 120, False)
    found = [row for row in rows(tmp_path / "runs/scan/findings.csv") if row["kind"] == INVENTED]
    assert {(row["run"], row["step"]) for row in found} == {(f"loan-{task}-1", "2") for task in range(30)}
    lines = (tmp_path / "runs/scan/findings.jsonl").read_text().splitlines()
    assert len(lines) == sum(kind["findings"] for kind in kinds.values())
    assert [row["kind"] for row in rows(tmp_path / "runs/scan/kinds.csv")] == list(kinds)


def test_with_no_outcomes_it_ranks_by_frequency_and_says_so(cli):
    faults = ["invents"] * 5 + ["gives up"] * 2
    summary = scan(cli, [library_run(*pair).model_copy(update={"meta": {}}) for pair in enumerate(faults)])
    counts = [kind["runs"] for kind in summary["kinds"]]
    assert summary["ranked_by"] == "frequency" and counts == sorted(counts, reverse=True) and counts[0] == 5
    assert "frequency alone, since no run has an outcome" in cli("scan", "logs.jsonl").out
    assert "cannot test failures" in cli("scan", "logs.jsonl", "--fail-if", "failures>5%", code=2).err


def test_every_check_has_a_title():
    source = "".join(path.read_text() for path in (ROOT / "src/forewarn/checks").glob("*.py"))
    flagged = set(re.findall(r'flag\(\s*"([a-z ]+)"', source))
    assert len(flagged) > 15 and flagged <= TITLES.keys()


def test_a_rule_is_tried_on_the_past(cli, tmp_path):
    (tmp_path / "rules.py").write_text(RULES)
    rules = {rule["rule"]: rule for rule in scan(cli, library_runs(), "--rules", "rules.py")["rules"]}
    assert {name: (rule["failed"], rule["succeeded"]) for name, rule in rules.items()} == {
        "rule long_id": (30, 0),
        "rule any_renewal": (60, 30),
        "rule never": (0, 0),
        "any rule": (60, 30),
    }
    assert rules["rule any_renewal"]["stopped"]["succeeded"] == [f"loan-{task}-0" for task in range(30)]
    cli("scan", "logs.jsonl", "--rules", "rules.py", "--fail-if", "rule never>0%")
    cli("scan", "logs.jsonl", "--rules", "rules.py", "--fail-if", "rule long_id>0%", code=1)


def test_a_worse_version_is_found_on_the_same_tasks_and_fails_the_job(cli):
    runs = version("old", [None] * 40) + version("new", ["invents"] * 20 + [None] * 20)
    old, new = scan(cli, runs, "--by", "version=OLD", "--fail-if", "regressions>0", code=1)["groups"]
    tests = {test["what"]: test for test in new["differences"]}
    assert (old["name"], new["name"]) == ("old", "new")
    for test in (tests["failed runs"], tests[INVENTED]):
        assert [test[key] for key in ("before", "after", "shared_tasks", "is_clear")] == [0, 50, 40, True]
    # The same difference, the other way round, is an improvement.
    scan(cli, runs, "--by", "agent.version=new", "--fail-if", "regressions>0")


def test_a_small_difference_is_noise_and_files_with_the_same_ids_compare(cli):
    write_runs("a.jsonl", version("v", [None] * 38 + ["invents"] * 2))
    write_runs("b.jsonl", version("v", ["invents"] * 4 + [None] * 36))
    said = cli("scan", "a.jsonl", "b.jsonl", "--by", "file", "--fail-if", "regressions>0").out
    assert "from 5.0% to 10.0%, on the same 40 tasks; this could be noise\n  No difference is" in said


@pytest.mark.parametrize(
    ("tasks", "cause"), [(3, "under 10 tasks"), (40, "only one of the two has outcomes")]
)
def test_a_comparison_that_cannot_be_made_does_not_pass(cli, tasks, cause):
    write_runs("a.jsonl", version("v", [None] * tasks))
    outcome = "failure" if tasks == 3 else None
    write_runs(
        "b.jsonl", [run.model_copy(update={"outcome": outcome}) for run in version("v", [None] * tasks)]
    )
    assert (
        cause in cli("scan", "a.jsonl", "b.jsonl", "--by", "file", "--fail-if", "regressions>0", code=2).out
    )


def test_an_ambiguous_field_and_a_failing_rule_are_named(cli, tmp_path):
    write_runs("logs.jsonl", [make_run(meta={"agent": {"model": "a"}, "judge": {"model": "b"}})])
    assert "agent.model or judge.model" in cli("scan", "logs.jsonl", "--by", "model", code=2).err
    (tmp_path / "rules.py").write_text("def r(step, run):\n    return [][0] if run.steps else None")
    assert "run r, step 1: " in cli("scan", "logs.jsonl", "--rules", "rules.py", code=2).err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--by", "colour"], "no run has the field 'colour'; give --by one of file, "),
        (["--by", "version"], "only ever 'v'"),
        (["--fail-if", "failures"], "write it like"),
        (["--fail-if", "failures>0.1"], "could mean 0.1% or 10%"),
        (["--fail-if", "failures>100%"], "outside what failures can be"),
        (["--fail-if", "lops>1%"], "knows no 'lops'"),
        (["--fail-if", "alarm>1%"], "knows no 'alarm'"),
        (["--fail-if", "regressions>0"], "add --by"),
        (["--by", "version", "--fail-if", "regressions>0"], "FIELD=BASELINE"),
        (["--by", "version=w"], "is never 'w'"),
        (["--writes", "renewLon"], "no such tool"),
        (["--out", "."], "would mix with the runs"),
    ],
)
def test_a_wrong_option_names_its_cause(cli, options, cause):
    write_runs("logs.jsonl", version("v", [None, "invents"]))
    assert cause in cli("scan", "logs.jsonl", *options, code=2).err


def test_another_commands_folder_is_left_alone(cli, tmp_path):
    write_runs("logs.jsonl", library_runs(2))
    (tmp_path / "other").mkdir()
    (tmp_path / "other/report.html").write_text("mine")
    assert "other than a scan" in cli("scan", "logs.jsonl", "--out", "other", code=2).err
    assert (tmp_path / "other/report.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("limit", "code"), [("failures>75%", 0), ("Failures >= 75", 1), ("unsourced-id>24%", 1), ("loop>0", 0)]
)
def test_a_limit_sets_the_exit_status(cli, limit, code):
    assert scan(cli, library_runs(4), "--fail-if", limit, code=code)["runs"] == 16


def test_score_takes_limits_too(cli, tmp_path):
    ledger = [(2, 2, 2), (-1, 1, 1), (-1, -1, None)]
    with (tmp_path / "predictions.jsonl").open("w") as file:
        for name, (truth, named, at) in enumerate(ledger):
            fields = {"gt_step": truth, "pred_step": named, "detection_step": at}
            print(json.dumps({"conv_id": str(name), "domain": "d"} | fields), file=file)
    cli("score", "predictions.jsonl", "--fail-if", "far>50%", "--fail-if", "on-time-f1<66%")
    said = cli("score", "predictions.jsonl", "--fail-if", "FAR>5%", code=1).err
    assert "failed: far is 50%, which is > 5%" in said


def test_the_first_suspect_is_the_mistake_whatever_the_label_says(cli, tmp_path):
    runs = library_runs(6)
    truths = {run.id: run.fault_step for run in runs if not run.succeeded}
    for run in runs:
        run.outcome, run.label = "success" if run.succeeded else "failure", None
        run.meta = {}
    scan(cli, runs)
    listed = rows(tmp_path / "runs/scan/suspects.csv")
    assert {row["run"]: int(row["step"]) for row in listed if row["rank"] == "1"} == truths


def test_an_auditors_alarms_are_a_kind_and_its_risks_order_the_steps(scripted_auditor):
    from forewarn.scanning import Scanner

    scanned = Scanner(auditor=scripted_auditor)(make_run(texts=("one", "two", "BAD", "four"), fault=0))
    assert [(finding.step, finding.check) for finding in scanned.findings] == [(2, "alarm")]
    assert scanned.suspects[0].step == 2 and scanned.suspects[0].risk > 0.9


def test_text_stays_text_and_keys_stay_out(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", secret := "T0k3n99887766554433")
    name = '=HYPERLINK("x")<script>alert(1)</script>'
    steps = [call("renewLoan", "a", loan_id=secret), result("renewLoan", "<img src=x onerror=alert(1)>", "a")]
    scan(cli, [make_run(name, steps=steps, task="</p><script>alert(2)</script>", fault=0)])
    page = (tmp_path / "runs/scan/report.html").read_text()
    assert "&lt;script&gt;alert(2)" in page and "<script" not in page and "<img" not in page
    assert rows(tmp_path / "runs/scan/findings.csv")[0]["run"] == f"'{name}"
    assert [path.name for path in (tmp_path / "runs/scan").iterdir() if secret in path.read_text()] == []


def test_every_example_opens_at_its_step(cli, tmp_path):
    summary = scan(cli, library_runs())
    page, runs = (tmp_path / "runs/scan/report.html").read_text(), read_runs("logs.jsonl")
    links = set(re.findall(r'href="#(run-[\d-]+)"', page))
    assert links <= set(re.findall(r'id="(run-[\d-]+)"', page)) and "http" not in page
    for example in (example for kind in summary["kinds"] for example in kind["examples"]):
        assert runs[example["place"]].id == example["run"] and "run-{place}-{step}".format(**example) in links


def test_the_page_and_the_output_give_one_row_to_a_check_whatever_the_tool(cli, tmp_path):
    def looping(name):
        steps = [call(name, "a"), result(name, "Fine.", "a")] * 3
        return make_run(name, steps=steps, fault=None)

    write_runs(tmp_path / "logs.jsonl", map(looping, ("listA", "listB", "listC")))
    title = "1. listA or 2 others repeated word for word"
    assert title in cli("scan", "logs.jsonl").out
    page = (tmp_path / "runs/scan/report.html").read_text()
    assert title in page and "listC repeated word for word (1)." in page
    assert len(rows(tmp_path / "runs/scan/kinds.csv")) == 3
