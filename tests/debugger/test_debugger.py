import json
import threading
from itertools import product
from math import comb

import pytest
from helpers import ScriptedModel, make_run
from hypothesis import given, settings
from hypothesis import strategies as st
from library import library_run
from scipy.stats import fisher_exact
from servers import ScriptedServer, chat_reply, embeddings_reply

from forewarn import Auditor, InputError, Step, read_runs, write_runs
from forewarn.auditor.folder import Settings
from forewarn.auditor.ranking import suspects
from forewarn.debugger import Debugger, Edit, Replayable, read_checkpoints
from forewarn.debugger.advisers import announced_trials
from forewarn.debugger.checkpoints import applied, difference
from forewarn.debugger.evaluation import debugger_bench, recovery
from forewarn.debugger.practice import PracticeReplay
from forewarn.debugger.results import Branch, Experiment, Hypothesis
from forewarn.debugger.tape import Codec
from forewarn.debugger.verdicts import LOOKS, fisher, p_value, verdict_of
from forewarn.labelling.simulate import practice_tasks, simulate
from forewarn.models.chat import ChatModel
from forewarn.runs.summary import agents_steps


def branches(text):
    """S succeeds, X stops, and the others fail: G follows and gains, F follows, N does not."""
    outcomes = {"S": "success", "X": "stopped"}
    return [
        Branch(
            steps=[],
            outcome=outcomes.get(mark, "failure"),
            followed=mark in "SGF",
            progress=0.6 - 0.4 if mark in "SGN" else 0.1,
        )
        for mark in text
    ]


@pytest.mark.parametrize(
    ("marks", "verdict"),
    [
        ("SSF", "validated"),
        ("SGN", "partially validated"),
        ("FFS", "refuted"),
        ("GFN", "inconclusive"),
        ("NNS", "inconclusive"),
        ("XXG", "inconclusive"),
        ("FFFSSS", "refuted"),
    ],
)
def test_the_four_rules(marks, verdict):
    assert verdict_of(branches(marks)) == verdict


def test_fisher_equals_scipys_and_a_stopped_control_is_no_failure():
    for won, kept in product(range(7), range(13)):
        expected = fisher_exact([[won, 6 - won], [kept, 12 - kept]], alternative="greater").pvalue
        assert fisher(won, 6, kept, 12) == pytest.approx(expected)
    assert p_value(branches("S" * 6), branches("X" * 6)) == 1


@pytest.mark.parametrize("rate", [0.2, 0.35, 0.5, 0.7, 0.85])
def test_both_looks_together_label_a_harmless_edit_under_once_in_a_hundred(rate):
    first, last = LOOKS
    chance = [comb(first, won) * rate**won * (1 - rate) ** (first - won) for won in range(first + 1)]
    labelled = sum(
        chance[a] * chance[b] * chance[c] * chance[d]
        for a, b, c, d in product(range(first + 1), repeat=4)
        if fisher(a, first, b, first) < 0.01 or fisher(a + c, last, b + d, last) < 0.01
    )
    assert last == 2 * first and 0 < labelled < 0.01


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | st.text("a", min_size=31, max_size=36),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(VALUES, VALUES)
def test_a_difference_gives_back_the_value(old, new):
    assert json.dumps(applied(old, json.loads(json.dumps(difference(old, new))))) == json.dumps(new)


class Chain(Replayable):
    """Three agents, each a function of what was said before and of its instruction."""

    framework = "chain"

    def play(self, start, tape, seed):
        said = []
        for number, agent in enumerate(self.make()):
            codec = Codec(
                lambda text, number=number: [Step(agent=f"agent{number}", content=text)],
                lambda _, step: step.content,
            )
            said.append(tape.ask(str(number), codec, lambda told, agent=agent: agent(said, told, seed)))


def chain(last=lambda said, told, seed: said[-1]):
    agents = [lambda *_: "plan", lambda said, told, seed: "right" if told else "wrong", last]
    return Chain(lambda: agents, lambda run: run.steps[-1].content == "right" and run.answer == "SECRET")


def advice(body):
    question = body["messages"][0]["content"].rpartition("\n\n")[2]
    answers = {
        '"steps"': {"steps": [0]},
        '"reason"': {"step": 1, "reason": "it is wrong"},
        '"kind"': {"kind": "instruction", "text": "Be right"},
        "The task, which": {"milestones": ["a plan", "a result"]},
        "milestone_1": {"milestone_1": True, "milestone_2": ": right" in str(body)},
        '"followed"': {"followed": True},
        '"lacked"': {"lacked": "a calculator"},
    }
    return chat_reply(json.dumps(next(answer for cue, answer in answers.items() if cue in question)))


def test_a_language_model_drives_every_stage_and_never_sees_the_answer():
    team = chain()
    failed = team.record("Solve it", answer="SECRET")
    with ScriptedServer(advice) as server:
        found = Debugger(model=ChatModel("m", server.url)).debug(team, failed)
    (experiment,) = found.hypotheses[0].experiments
    assert (experiment.edit.instruction, experiment.verdict, found.label.step) == ("Be right", "validated", 1)
    assert (found.milestones, experiment.branches[0].progress) == (["a plan", "a result"], 0.5)
    # Six replays with the edit, six controls, and six in which the agent tries again unaided.
    assert "SECRET" not in str(server.bodies) and found.calls == len(server.bodies) + 6 * 2 + 6 + 6 * 2


def test_an_inconclusive_result_names_what_was_lacking():
    team = chain(lambda *_: "stuck")
    with ScriptedServer(
        lambda body: chat_reply('{"followed": false}') if "followed" in str(body) else advice(body)
    ) as server:
        found = Debugger(model=ChatModel("m", server.url)).debug(team, team.record("Solve it"))
    (experiment,) = found.hypotheses[0].experiments
    assert experiment.verdict == "inconclusive" and experiment.conclusion.endswith("lack a calculator")


def test_a_control_that_succeeds_as_often_gives_no_label():
    team = chain(lambda said, told, seed: "right" if seed else "unlucky")
    found = Debugger().debug(team, team.record("Solve it", answer="SECRET"), [Edit(step=0, kind="redo")])
    (experiment,) = found.hypotheses[0].experiments
    assert (experiment.verdict, found.label) == ("inconclusive", None) and "flaky" in experiment.conclusion


def experiment_on(team, edit):
    found = Debugger().debug(team, team.record("Solve it", answer="SECRET"), [edit])
    return found, found.hypotheses[0].experiments[0]


@pytest.mark.parametrize(
    ("text", "ending"), [("wrong", "the edit breaks a run that succeeded"), ("fine", "needed no repair")]
)
def test_an_edit_of_a_successful_run_is_no_finding_about_a_cause(text, ending):
    team = Chain(lambda: [lambda *_: "right"], lambda run: run.steps[-1].content != "wrong")
    _, tried = experiment_on(team, Edit(step=0, kind="replace", message=Step(agent="a", content=text)))
    assert tried.verdict == "inconclusive" and tried.conclusion.endswith(ending)


def test_a_run_that_succeeded_by_luck_is_never_labelled_a_failure():
    team = chain(lambda said, told, seed: said[-1] if seed else "right")
    found, tried = experiment_on(team, Edit(step=1, kind="replace", message=Step(agent="a", content="right")))
    assert [branch.outcome for branch in tried.controls] == ["failure"] * 3 and found.label is None


@pytest.mark.parametrize(("needs_telling", "verdict"), [(True, "validated"), (False, "inconclusive")])
def test_an_instruction_must_beat_asking_again_but_either_labels_the_step(needs_telling, verdict):
    agents = [lambda said, told, seed: "right" if (told if needs_telling else seed) else "wrong"]
    team = Chain(lambda: agents, lambda run: run.steps[-1].content == "right")
    found, tried = experiment_on(team, Edit(step=0, kind="instruction", instruction="banana"))
    assert (tried.verdict, found.label.step, len(tried.unaided)) == (verdict, 0, 6)
    assert ("just asking again, where 6 of 6 succeed" in tried.conclusion) != needs_telling


def test_progress_that_asking_again_makes_too_is_not_the_instructions():
    team = Chain(lambda: [lambda said, told, seed: "better" if seed else "wrong"], lambda run: False)
    team.milestones = lambda _: {"a start": lambda run: run.steps[0].content == "better"}
    edits = [Edit(step=0, kind="redo"), Edit(step=0, kind="instruction", instruction="banana")]
    assert [experiment_on(team, edit)[1].verdict for edit in edits] == ["partially validated", "inconclusive"]


def test_repeats_are_counted_and_an_edit_that_changes_nothing_is_not_the_agents_fault():
    agents = [lambda said, told, seed: "right" if seed.endswith("/0") else "wrong"]
    team = Chain(lambda: agents, lambda run: run.steps[-1].content == "right")
    redone = experiment_on(team, Edit(step=0, kind="redo"))[1]
    assert redone.conclusion.endswith("the agent repeated its message in 2 of 3 replays")
    same = experiment_on(team, Edit(step=0, kind="replace", message=Step(agent="a", content="wrong")))[1]
    assert same.conclusion.endswith("the edit leaves the step as it was")


@pytest.mark.slow
def test_the_earliest_confirmed_step_is_the_label_and_replays_run_at_once_within_the_budget():
    together = threading.Barrier(2, timeout=20)
    team = chain(lambda said, told, seed: (seed and together.wait() * "") or ("right" if told else said[-1]))
    failed = team.record("Solve it", answer="SECRET")
    found = Debugger().debug(team, failed, [Edit(step=1, kind="instruction", instruction="Be right")])
    assert found.label.step == 1
    edits = [Edit(step=step, kind="replace", message=Step(agent="a", content="right")) for step in (2, 1)]
    assert Debugger().debug(chain(), failed, edits).label.step == 1
    short = Debugger(max_calls=7).debug(chain(), failed, edits[1:])
    assert (short.calls, short.label) == (7, None) and "budget of 7" in short.notes[0]


def test_a_recording_that_raises_keeps_its_steps_and_damage_is_named(tmp_path):
    with pytest.raises(ZeroDivisionError):
        chain(lambda *_: 1 / 0).record("Solve it", tmp_path, run_id="cut", answer="SECRET")
    saved = read_checkpoints(tmp_path / "cut")
    assert (len(saved.run.steps), saved.run.outcome) == (2, "failure")
    assert chain(lambda *_: 1 / 0).replay(saved, Edit(step=1, kind="keep")).outcome == "failure"
    assert chain(lambda *_: [][0]).replay(saved, Edit(step=1, kind="keep")).outcome == "stopped"
    assert chain().replay(saved, Edit(step=1, kind="instruction", instruction="x")).outcome == "success"
    with pytest.raises(InputError, match="already holds"):
        chain().record("Solve it", tmp_path, run_id="cut")
    (tmp_path / "cut" / "000000.json").unlink()
    with pytest.raises(InputError, match=r"000000\.json"):
        read_checkpoints(tmp_path / "cut")


def test_a_masked_step_is_never_labelled_and_a_secret_stays_masked_in_later_steps(tmp_path):
    agents = [
        lambda *_: "page_token=pg2x9a7k",
        lambda said, *_: said[0][-8:],
        lambda said, told, seed: said[1] * bool(seed),
    ]
    team = Chain(lambda: agents, lambda run: run.steps[-1].content == "pg2x9a7k")
    team.record("Read on", tmp_path, run_id="paging")
    assert not any("pg2x9a7k" in path.read_text() for path in tmp_path.rglob("*.json"))
    found = Debugger().debug(team, read_checkpoints(tmp_path / "paging"), [Edit(step=0, kind="redo")])
    assert found.label is None and "masked secret" in found.hypotheses[0].experiments[0].conclusion


def test_practice_runs_replay_from_their_text_and_repeat_a_fault_three_times_in_ten():
    team, outcomes = PracticeReplay(), []
    for run in simulate(practice_tasks(5), 40, 3):
        checkpoints = team.checkpoints(run.model_copy(update={"label": None, "meta": {}}))
        assert checkpoints.run.steps == run.steps
        if run.fault_step is not None:
            assert team.replay(checkpoints, Edit(step=run.fault_step, kind="keep")).outcome == "failure"
            outcomes += [
                team.replay(checkpoints, Edit(step=run.fault_step, kind="redo"), f"{run.id}{n}").outcome
                for n in range(10)
            ]
    assert outcomes.count("failure") / len(outcomes) == pytest.approx(0.3, abs=0.04)
    assert team.checkpoints(run.model_copy(update={"steps": run.steps[:2]})) is None
    other_words = Edit(step=0, kind="replace", message=Step(agent="a", content="Hello"))
    assert "can only state other values" in team.replay(checkpoints, other_words).cause


@pytest.mark.slow
def test_with_every_step_suspected_the_true_one_is_found_and_hardly_another(tokenizer):
    scores = debugger_bench(Debugger(Auditor(ScriptedModel(tokenizer), Settings()), top=99, seed=9), 40)
    assert scores["true_step_validated"] >= 90 and scores["wrong_step_validated"] <= 2.5
    assert scores["final_answer_only"]["runs_repaired"] < 50 < scores["runs_repaired"]


def test_the_recovery_figures_on_a_worked_example():
    def checkpoint(edited, kept):
        experiment = Experiment(
            edit=Edit(step=0, kind="redo"), branches=branches(edited), controls=branches(kept)
        )
        return Hypothesis(step=0, agent="a", experiments=[experiment])

    assert recovery([checkpoint("SSF", "FFF"), checkpoint("FFF", "FFF")]) == {
        "agreement_between_repeats": 83.33,
        "all_fail_checkpoints": 50,
        "held_out_success": 33.33,
        "pooled_success": 16.67,
    }


def test_a_label_feeds_pairs_and_mining_and_a_second_command_replays_nothing(cli, tmp_path):
    failed = simulate(practice_tasks(5), 1)[1]
    write_runs(tmp_path / "runs.jsonl", [failed.model_copy(update={"label": None})])
    command = ["debug", "runs.jsonl", "--step", failed.fault_step, "--out", "out", "--seed", 1]
    printed = cli(*command).out
    assert f"step {failed.fault_step} is the cause" in printed and cli(*command).out == printed
    assert len((tmp_path / "out/debug.jsonl").read_text().splitlines()) == 1
    assert read_runs(tmp_path / "out/labelled.jsonl")[0].label.verified
    cli("data", "pairs", "out/labelled.jsonl", "-o", "pairs.jsonl")
    assert len((tmp_path / "pairs.jsonl").read_text().splitlines()) >= 2
    lesson = chat_reply(json.dumps({"indicators": [{"name": "n", "definition": "d", "trigger": "t"}]}))
    with ScriptedServer(lambda body: embeddings_reply(body) if "input" in body else lesson) as server:
        served = ["--model", "m", "--base-url", server.url, "--embedding-url", server.url]
        assert "1 indicators, and 0" in cli("indicators", "mine", "out/labelled.jsonl", *served).out


def test_a_plain_log_gets_unverified_suggestions(cli, tmp_path):
    write_runs(tmp_path / "log.jsonl", [make_run(fault=None)])
    with ScriptedServer(advice) as server:
        printed = cli("debug", "log.jsonl", "--adviser", "m", "--adviser-url", server.url).out
    assert "instruction 'Be right' -> unverified" in printed and "0 of 1 runs got a label" in printed
    assert "cannot be replayed" in cli("debug", "log.jsonl", "--step", 1, code=2).err
    assert cli("debug", "log.jsonl").out.count("redo -> unverified") == 3
    assert announced_trials(
        make_run(texts=["plan", "a", "b", "Here is a new plan", "Updated plan", "c"])
    ) == [0, 3]


def test_an_edit_that_cannot_be_made_costs_no_call():
    run = next(run for run in simulate(practice_tasks(5), 2, 1) if run.fault_step is not None)
    team, edit = PracticeReplay(), Edit(step=0, kind="replace", message=Step(agent="a", content="Hello"))
    found = Debugger().debug(team, team.checkpoints(run), [edit])
    (experiment,) = found.hypotheses[0].experiments
    assert (found.calls, experiment.controls) == (0, []) and "can only state" in experiment.conclusion


@pytest.mark.slow
def test_a_repair_after_the_true_fault_is_no_label_and_one_at_it_is():
    team, runs, labels, bounded = PracticeReplay(), simulate(practice_tasks(0), 40), 0, 0
    for sound, failed in zip(runs[::2], runs[1::2], strict=True):
        checkpoints = team.checkpoints(failed.model_copy(update={"label": None, "meta": {}}))
        for step in agents_steps(failed):
            if failed.fault_step <= step < len(sound.steps) and sound.steps[step] != failed.steps[step]:
                edit = Edit(step=step, kind="replace", message=sound.steps[step])
                found = Debugger().debug(team, checkpoints, [edit])
                assert found.labelled_run() is None or step == failed.fault_step, (failed.id, step)
                labels += found.is_verified
                bounded += not found.is_verified and found.no_later_than == step
    assert labels >= 36 and bounded >= 20


def test_with_no_model_the_debugger_starts_from_the_scans_ranking():
    found = Debugger().suggest(run := library_run(0, "invents"))
    assert [item.step for item in found.hypotheses] == [item.step for item in suspects(run)] == [2, 4, 0]


@pytest.mark.parametrize(
    ("earlier", "late", "edit", "is_saved"),
    [
        ("The price is 5.", "Pay 7", "Pay 5", True),
        ("The price is 7.", "Pay 7", "Pay 5", False),
        ("17 is divisible by 3.", "composite", "prime", False),
        ("Total 1300 of 12", "It is 1,300", "It is 12", False),
        ("Remove every backup.", "Sent it. Deleted backups.", "Sent it.", False),
    ],
)
def test_new_words_for_an_old_mistake_are_no_training_data(earlier, late, edit, is_saved):
    team = Chain(lambda: [lambda *_: earlier, lambda *_: late], lambda run: run.steps[-1].content == edit)
    change = Edit(step=1, kind="replace", message=Step(agent="agent1", content=edit))
    found = Debugger().debug(team, team.record("Solve it"), [change])
    assert found.no_later_than == 1 and (found.labelled_run() is not None) == is_saved
