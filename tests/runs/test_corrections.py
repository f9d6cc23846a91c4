import pytest
from library import library_run, says

from forewarn import InputError, Label, read_runs, write_runs

RUN = library_run(1).model_copy(update={"meta": {"system": "Be brief."}})
OTHER = library_run(2).model_copy(update={"meta": {}})
CLEARED = {"label": Label(step=-1, labelled_by="a person, in the viewer"), "outcome": "success"}
FAILED = {"label": Label(step=2), "outcome": "failure"}


@pytest.fixture
def read(tmp_path):
    def read(*changes):
        """The first file also holds another run."""
        paths = [tmp_path / ("runs" + ".jsonl" * (number + 1)) for number in range(len(changes))]
        for path, change in zip(paths, changes, strict=True):
            write_runs(path, [RUN.model_copy(update=change), *[OTHER] * (path == paths[0])])
        run, other = sorted(read_runs(*paths), key=lambda own: own.id)
        assert other == OTHER
        return run

    return read


@pytest.mark.parametrize(
    ("changes", "step", "outcome"),
    [
        ((FAILED, CLEARED), -1, "success"),
        ((CLEARED, FAILED), -1, "success"),
        (({"outcome": "success"}, FAILED), 2, "failure"),
        ((FAILED, {"outcome": "success"}), None, "success"),
        ((FAILED, {"outcome": "failure"}), 2, "failure"),
        ((FAILED, {}), 2, "failure"),
        (({}, CLEARED, {"label": Label(step=0, labelled_by="a person")}), 0, None),
    ],
)
def test_a_later_label_wins_but_never_over_a_persons_and_a_blank_erases_nothing(read, changes, step, outcome):
    run = read(*changes)
    assert (run.true_step, run.outcome) == (step, outcome)


def test_a_run_that_went_on_is_kept_whole_and_may_have_failed_since(read):
    early = CLEARED | {"steps": RUN.steps[:2], "group": "found-1"}
    run = read({"group": "mine"}, early)
    assert (run.steps, run.succeeded, run.group) == (RUN.steps, True, "mine")
    assert read(FAILED, early).fault_step == 2


@pytest.mark.parametrize(
    "change",
    [{"task": "Other."}, {"steps": [says("No.")]}, {"steps": []}, {"meta": {"system": "Be thorough."}}],
)
def test_different_runs_with_one_id_are_refused_with_both_places(read, change):
    with pytest.raises(
        InputError, match=r"jsonl\.jsonl, line 1: .* twice.*runs\.jsonl, line 1 is a different"
    ):
        read({}, CLEARED | change)


def test_one_file_still_cannot_hold_a_run_twice(tmp_path):
    write_runs(tmp_path / "a.jsonl", [OTHER])
    write_runs(tmp_path / "b.jsonl", [RUN, RUN])
    with pytest.raises(InputError, match=r"b\.jsonl, line 2: .* used twice"):
        read_runs(tmp_path / "a.jsonl", tmp_path / "b.jsonl")


def test_a_correction_of_a_proxys_recording_is_read_with_it(read):
    recorded = {"source": "live/proxy"}
    assert read(recorded | FAILED, recorded | CLEARED).succeeded
    with pytest.raises(InputError, match="is a different run"):
        read(recorded, recorded | {"task": "Other."})
