"""A model joins the trees only if it knows something that they do not."""

import random
from functools import cache

import pytest

from forewarn import Auditor, InputError, Run
from forewarn.auditor.folder import Settings
from forewarn.pipelines.learn import calibrated_auditor, learn, with_model
from forewarn.runs.briefing import Briefing, marks_of
from forewarn.scorers import Score, Scorer
from forewarn.scorers.cascade import Blend, CascadeScorer
from forewarn.scorers.learned.scorer import LearnedScorer
from forewarn.training.trees.examples import Examples
from forewarn.training.trees.fitting import Fitted, fit_learned

pytestmark = pytest.mark.filterwarnings("ignore::forewarn.auditor.CalibrationWarning")

FAR, STEPS = 0.1, 3
with_and_without_labels = pytest.mark.parametrize("labelled", [True, False])


def essay(number, fails, labelled=True, domain="essays"):
    """Only a capital letter marks the error, and the trees read no case."""
    wrong = number % STEPS if fails else -1
    steps = [{"agent": "writer", "content": "a draFt" if at == wrong else "a draft"} for at in range(STEPS)]
    return Run(
        id=f"{domain} {number} {fails}",
        task=f"Write {domain} {number}",
        group=f"{domain} {number}",
        domain=domain,
        steps=steps,
        outcome="failure" if fails else "success",
        label={"step": wrong} if labelled else None,
        meta={"system": f"You write {domain}."},
    )


def essays(numbers, labelled=True, domain="essays"):
    return [essay(number, fails, labelled, domain) for number in numbers for fails in (False, True)]


class Noise(Scorer):
    def __init__(self, seed=0):
        self.seed, self.asked = seed, []

    def score(self, run):
        self.asked.append((run.task, len(run.steps) - 1))
        return Score(self.risk(run, random.Random(f"{self.seed} {len(self.asked)}").random()))

    def risk(self, run, chance):
        return chance


class Knowing(Noise):
    def risk(self, run, chance):
        return 0.4 * chance + 0.6 * ("F" in run.steps[-1].content)


@cache
def trained(labelled):
    runs = essays(range(60), labelled)
    return fit_learned(Examples.of(runs), range(len(runs)), far=FAR), runs


def given_risks(runs, risk):
    """Trees whose held-out risks are `risk(run)`."""
    return Fitted(trained(True)[0].scorer, [risk(run) for run in runs], {}, Examples.of(runs), True)


@with_and_without_labels
def test_a_model_that_sees_what_the_trees_cannot_is_kept_and_catches_more(labelled):
    cascade, note = with_model(*trained(labelled), FAR, Auditor(Knowing()))
    plain = calibrated_auditor(*trained(labelled), FAR)
    assert note.startswith("The model is kept. Of 60 failed runs") and cascade.scorer.blend.cheap_weight == 1
    before, caught, false_alarms = (
        sum(bool(auditor.audit(essay(number, fails)).alarm) for number in range(100, 160))
        for auditor, fails in ((plain, True), (cascade, True), (cascade, False))
    )
    assert caught >= before + 15 and false_alarms <= 12


@with_and_without_labels
def test_noise_is_seldom_kept(labelled):
    plain = calibrated_auditor(*trained(labelled), FAR)
    tried = [with_model(*trained(labelled), FAR, Auditor(Noise(seed))) for seed in range(10)]
    dropped = [auditor for auditor, note in tried if note.startswith("The model is left out")]
    assert len(dropped) >= 8
    assert all((own.scorer, own.settings) == (plain.scorer, plain.settings) for own in dropped)


def test_a_model_that_repeats_the_trees_is_left_out():
    class Echo(Scorer):
        def score(self, run):
            return Score(risks(run)[len(run.steps) - 1])

    def risks(run):
        draw = random.Random(run.task)
        return [0.7 * draw.random() + 0.2 * ("F" in step.content) for step in run.steps]

    runs = essays(range(60))
    _, note = with_model(given_risks(runs, risks), runs, FAR, Auditor(Echo()))
    assert note.startswith("The model is left out")


def test_learn_says_that_it_left_the_model_out_and_saves_the_plain_auditor(tmp_path):
    class Constant(Scorer):
        def score(self, run):
            return Score(0.5)

    scores = learn(essays(range(30)), tmp_path, FAR, model=Auditor(Constant()))
    assert "is left out" in scores["notes"][0] and "with a standard error of" in scores["notes"][0]
    assert "The model is left out" in (tmp_path / "report.html").read_text()
    assert isinstance(Auditor.load(tmp_path / "auditor").scorer, LearnedScorer)
    assert not (tmp_path / "auditor/model").exists()


def test_the_model_reads_doubtful_steps_in_order_and_none_after_a_sure_alarm_or_of_its_own_tasks():
    runs, model = essays(range(30)), Noise()
    fitted = given_risks(runs, lambda run: [0.5, 0.9, 0.5] if run.failed else [0.5, 0.1, 0.5])
    seen = Settings(training_tasks=[run.task_hash for run in runs[:10]])
    with_model(fitted, runs, FAR, Auditor(model, seen))
    assert model.asked == [(run.task, step) for run in runs[10:] for step in ([0] if run.failed else [0, 2])]


def test_a_domain_with_its_own_threshold_has_its_own_band():
    levels = {"essays": 0.1, "poems": 0.1, "tales": 0.1, "songs": 0.7}
    runs = [run for domain in levels for run in essays(range(30), domain=domain)]
    fitted = given_risks(runs, lambda run: [levels[run.domain] + random.Random(run.id).random() / 10] * STEPS)
    cascade, _ = with_model(fitted, runs, FAR, Auditor(Knowing()))
    for domain, level in levels.items():
        briefing = Briefing.of(essay(100, False, domain=domain))
        band = cascade.scorer.blend.for_run(briefing)
        assert level < band.low < cascade.settings.threshold_of(briefing) < band.high < level + 0.1


def test_a_live_run_is_given_its_domains_band():
    class Fixed(Scorer):
        def score(self, run):
            return Score(0.75)

    poem, model = essay(0, False, domain="poems"), Noise()
    bands = dict.fromkeys(marks_of(Briefing.of(poem)), (0.7, 0.8))
    cascade = CascadeScorer(Fixed(), model, Blend(low=0.1, high=0.2, bands=bands))
    for run, risk in ((essay(0, False), 0.75), (poem, 0.775)):
        assert [own.risk for own in (cascade.score(run), *cascade.score_steps(run))] == pytest.approx(
            [risk] * 4
        )
    assert len(model.asked) == 4


def test_a_model_that_is_down_is_soon_given_up():
    class Down(Noise):
        def risk(self, run, chance):
            raise ConnectionError("refused")

    runs, model = essays(range(30)), Down()
    with pytest.raises(InputError, match=r"run essays 0 False, step 0: .*refused"):
        with_model(given_risks(runs, lambda _: [0.5] * STEPS), runs, FAR, Auditor(model))
    assert len(model.asked) == 10


def test_a_blend_of_the_first_format_gives_the_same_risks():
    stored = {"format": 1, "low": 0.2, "high": 0.6, "cheap_weight": 0.5, "costly_weight": 2, "bias": 0}
    blend = Blend.model_validate(stored).for_run(Briefing.of(essay(0, False)))
    assert blend.risk(0.5, 0.75) == pytest.approx(0.2 + 0.4 * 0.9)
