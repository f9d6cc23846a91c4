import json

import pytest
from helpers import make_run, write_lines

from forewarn import InputError, read_runs, write_runs
from forewarn.runs import LabelWarning

RECORD = {"id": "a", "task": "café\u2028", "steps": [{"agent": "x", "content": "hi"}], "label": {"step": "0"}}
LINE = json.dumps(RECORD, ensure_ascii=False)


@pytest.mark.parametrize(
    "data",
    [
        LINE.encode(),
        f"\r\n{LINE}\r\n\r\n".encode("utf-8-sig"),
        LINE.encode("utf-16"),
        json.dumps([RECORD], indent=2).encode(),
    ],
)
def test_ways_of_saving_give_the_same_run(tmp_path, data):
    (tmp_path / "runs.json").write_bytes(data)
    (run,) = read_runs(tmp_path / "runs.json")
    assert (run.task, run.true_step, run.steps[0].content) == ("café\u2028", 0, "hi")


def test_unknown_fields_and_half_an_emoji_survive_a_round_trip(tmp_path):
    record = RECORD | {"cost": 3, "steps": [{"agent": "x", "content": "cut \ud83d", "latency": None}]}
    write_runs(tmp_path / "out.jsonl", read_runs(write_lines(tmp_path / "in.jsonl", [record])))
    stored = json.loads((tmp_path / "out.jsonl").read_text())
    assert (stored["format"], stored["cost"], stored["steps"]) == (1, 3, record["steps"])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('{"id": "b", ', "line 2: invalid JSON"),
        ('{"id": "b", "task": "t"}', "line 2: steps: Field required"),
        (LINE, "line 2: the id 'a' is used twice"),
        (json.dumps(RECORD | {"id": "b", "format": 2}), "line 2: format: version 2 .* upgrade"),
        (json.dumps(RECORD | {"id": "b", "label": {"step": True}}), "line 2: label.step"),
        ("7", "line 2: expected a JSON object"),
        ("[" * 100_000, "line 2: JSON is nested too deeply"),
    ],
    ids=range(7),
)
def test_a_bad_line_is_named(tmp_path, second, message):
    (tmp_path / "runs.jsonl").write_text(f"{LINE}\n{second}\n")
    with pytest.raises(InputError, match=message):
        read_runs(tmp_path / "runs.jsonl")


@pytest.mark.parametrize(
    ("label", "message", "step"),
    [
        ({"step": 1}, "out of range", None),
        ({"step": -2}, "out of range", None),
        ({"step": 0, "agent": "y"}, "names 'y'", 0),
    ],
)
def test_a_label_that_does_not_fit_is_reported_and_kept(tmp_path, label, message, step):
    with pytest.warns(LabelWarning, match=message):
        (run,) = read_runs(write_lines(tmp_path / "runs.jsonl", [RECORD | {"label": label}]))
    assert (run.true_step, run.label.step) == (step, label["step"])


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def runs():
        yield make_run("new")
        raise OSError("disk full")

    write_runs(tmp_path / "runs.jsonl", [make_run("old")])
    with pytest.raises(OSError):
        write_runs(tmp_path / "runs.jsonl", runs())
    assert [run.id for run in read_runs(tmp_path)] == ["old"]


def test_text_in_an_unknown_field_is_reported(tmp_path):
    with pytest.warns(LabelWarning, match=r"1 steps have no text.*\(text\)"):
        read_runs(write_lines(tmp_path / "runs.jsonl", [RECORD | {"steps": [{"agent": "x", "text": "hi"}]}]))


def test_a_misspelt_split_is_refused(tmp_path):
    with pytest.raises(InputError, match="split: Input should be"):
        read_runs(write_lines(tmp_path / "runs.jsonl", [RECORD | {"split": "val"}]))
