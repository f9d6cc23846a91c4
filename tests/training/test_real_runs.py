"""The `real` recipe: what it teaches, and that it learns."""

from collections import Counter

import numpy as np
import pytest
import torch
from helpers import largest_difference, weights
from library import library_run, library_runs

from forewarn import Auditor, InputError, Label, write_runs
from forewarn.labelling.pairs import boundary_pairs
from forewarn.labelling.splits import SPLITS, write_splits
from forewarn.models.loading import load_model
from forewarn.pipelines.export import export
from forewarn.scorers.language.noting import noted_run, signs_of
from forewarn.training.bppo.packing import Lessons, pack_tasks
from forewarn.training.bppo.train import train_bppo
from forewarn.training.data import load_splits, trainable_runs, weight_of
from forewarn.training.frozen_layers import FrozenLayers
from forewarn.training.grpo.first_alarm import (
    FirstAlarmTrainer,
    first_alarm_log_chances,
    operating_point,
    rewards,
)
from forewarn.training.grpo.rewards import grpo_rows
from forewarn.training.grpo.train import train_grpo
from forewarn.training.policy import with_lora
from forewarn.training.recipe import Bppo, Data, Lora, load_recipe
from forewarn.training.run_folder import read_metrics
from forewarn.training.stage import prepare
from forewarn.training.trees.teaching import Teacher
from forewarn.training.whole_runs import run_rows, share_caught

RUNS = library_runs(16)
SAFE, INVENTS = RUNS[0], RUNS[16]


def by_outcome(run):
    return run.model_copy(update={"label": None, "meta": {}})


def test_an_error_is_paired_with_the_agents_last_step_and_with_another_runs():
    pairs = boundary_pairs(INVENTS, "stream", others=[INVENTS, SAFE])
    shown = [(pair.side, pair.run.id, pair.step_count - 1, pair.chosen.alarm) for pair in pairs]
    assert shown == [
        ("before", INVENTS.id, 0, False),
        *[("at", INVENTS.id, 2, True)] * 2,
        ("beside", SAFE.id, 2, False),
    ]


def test_after_a_faulty_result_the_alarm_is_due_at_the_agents_next_step():
    run = library_run(0).model_copy(update={"label": Label(step=1)})
    at = next(pair for pair in boundary_pairs(run, "stream") if pair.side == "at")
    assert (at.step_count - 1, at.chosen.step) == (2, 1)


def test_a_label_that_no_agent_speaks_after_teaches_nothing(stream):
    run, counts = SAFE.model_copy(update={"steps": SAFE.steps[:4], "label": Label(step=3)}), Counter()
    packs = pack_tasks(stream, [run], [], Lessons(Bppo()), counts)
    assert packs == run_rows(stream, [run]) == [] and counts.total() == 1


def test_an_outcome_overrules_a_label_that_cannot_be_right():
    doubtful = [
        SAFE.model_copy(update={"label": Label(step=step), "outcome": outcome})
        for step, outcome in ((99, "success"), (-1, "failure"))
    ]
    assert [(run.label, run.succeeded) for run in trainable_runs(doubtful, True)] == [
        (None, True),
        (None, False),
    ]


def test_whole_answers_are_asked_for_only_at_an_agents_step(stream):
    rows = grpo_rows(stream, RUNS, 0, Counter())
    assert {row["agents"][-1] for row in rows} == {"assistant"} and {-1, 2} <= {
        row["true_step"] for row in rows
    }


def test_outcomes_teach_each_agents_step_and_a_shared_step_gets_their_mean(stream):
    runs = [by_outcome(run) for run in (SAFE, INVENTS, RUNS[32])]
    (row,) = pack_tasks(stream, runs, [], Lessons(Bppo(outcome_weight=1)), Counter())
    taught = dict(zip(row["verdicts"], row["verdict_weights"], strict=True))
    first = min(node for node, _ in taught)
    assert taught[first, stream.alarm_token] == pytest.approx(2 * taught[first, stream.continue_token])
    assert len({node for node, _ in taught}) == 7 and sum(taught.values()) == pytest.approx(3 * 3**0.5)


def test_a_label_outweighs_the_outcome_and_the_teacher_has_its_share():
    bppo = Bppo(outcome_weight=0.5, teacher_share=0.5)
    assert Lessons(bppo).at(INVENTS, 0, 2, 4) == pytest.approx((0.2, 1))
    assert Lessons(bppo, {INVENTS.id: [0, 0, 0.4]}).at(INVENTS, 2, 2, 4) == pytest.approx((0.7, 1))


def test_several_sources_are_split_together_and_keep_their_weights(tmp_path):
    paths = [str(tmp_path / f"{name}.jsonl") for name in "ab"]
    write_runs(paths[0], RUNS[:16])
    write_runs(paths[1], RUNS[16:])
    splits = load_splits(Data(path=dict(zip(paths, (1, 0.5), strict=True))), 0, Counter())
    assert {(run.succeeded, weight_of(run)) for run in splits["train"]} == {(True, 1), (False, 0.5)}
    assert not {run.task for run in splits["train"]} & {run.task for run in splits["test"]}
    write_runs(paths[1], RUNS)
    with pytest.raises(InputError, match=r"two sources of data\.path"):
        load_splits(Data(path=dict.fromkeys(paths, 1)), 0, Counter())


def test_a_source_with_its_own_splits_leaves_the_others_their_shares(tmp_path):
    def runs(name, count):
        return [SAFE.model_copy(update={"id": f"{name}{n}", "group": f"{name}{n}"}) for n in range(count)]

    write_splits(tmp_path / "theirs", {name: runs(name, 2) for name in SPLITS})
    twin = SAFE.model_copy(update={"id": "twin", "group": "test0"})
    write_runs(tmp_path / "mine.jsonl", [*runs("mine", 20), twin])
    splits = load_splits(Data(path={str(path): 1 for path in tmp_path.glob("[tm]*")}), 0, Counter())
    mine = {name: sum(run.id.startswith("mine") for run in own) for name, own in splits.items()}
    assert mine == {"train": 11, "validation": 1, "calibration": 4, "test": 4, "overlap": 0}
    assert all(len(splits[name]) == mine[name] + 2 for name in SPLITS)
    assert [run.id for run in splits["overlap"]] == ["twin"]


def test_weights_that_no_loss_would_use_are_refused():
    assert load_recipe("paper-7b", ["data.path={a: 1, b: 1}"]).data.path == {"a": 1, "b": 1}
    with pytest.raises(InputError, match="only the `stream` format weighs"):
        load_recipe("paper-7b", ["data.path={a: 1, b: 0.5}"])


def test_the_signs_are_those_that_the_prompt_finds_and_they_tell_errors_apart():
    signs = Teacher(RUNS).signs(list("abcdefgh"))
    shown = {True: set(), False: set()}
    for run in RUNS:
        for number, step in enumerate(noted_run(run, signs).steps):
            if run.succeeded or number == run.fault_step:
                shown[run.succeeded].add(tuple(signs_of(step)))
    assert signs and not shown[True] & shown[False]
    assert {word for words in shown[True] | shown[False] for word in words} <= {sign.word for sign in signs}


def test_calibration_tasks_with_no_success_can_train_and_the_test_stays(tmp_path):
    write_runs(path := tmp_path / "runs.jsonl", [run for run in RUNS if run.failed or run in RUNS[:16:2]])
    plain, spared = (
        load_splits(Data(path=str(path), shares={"calibration": 0.5}, all_failures=own), 0, Counter())
        for own in (False, True)
    )
    moved = [run for run in spared["train"] if run not in plain["train"]]
    assert moved and all(run.failed and run in plain["calibration"] for run in moved)
    assert len(spared["calibration"]) + len(moved) == len(plain["calibration"])
    assert not {run.task for run in spared["train"]} & {run.task for run in spared["calibration"]}
    assert spared["test"] == plain["test"]


def test_each_sign_holds_for_some_steps_and_not_for_most():
    signs = Teacher(runs := list(map(by_outcome, RUNS))).signs(list("abcdefgh"))
    steps = [step for run in runs for step in noted_run(run, signs).steps if step.agent == "assistant"]
    shown = Counter(word for step in steps for word in signs_of(step))
    assert signs and all(0 < shown[sign.word] <= len(steps) / 2 for sign in signs)


def test_the_default_recipe_holds_real_runs_beside_simulated_ones_and_keeps_their_tasks_apart():
    data = load_recipe(overrides=["data.tasks={train: 9, validation: 2, calibration: 3, test: 4}"]).data
    splits = load_splits(data, 0, Counter())
    real = {name: [run.task for run in runs if run.domain == "helpdesk"] for name, runs in splits.items()}
    assert {name: len(tasks) for name, tasks in real.items()} == data.tasks.model_dump(exclude={"sample"})
    data.tasks.sample = 5
    assert sum(run.domain == "helpdesk" for run in load_splits(data, 0, Counter())["train"]) == 5
    assert len({task for tasks in real.values() for task in tasks}) == 18
    assert {run.label.origin for run in splits["train"] if run.failed} == {"natural", "injected"}


def test_a_run_whose_outcome_teaches_is_given_no_guessed_step(real, tmp_path):
    recipe = real(list(map(by_outcome, RUNS)), "data.learned_labels=true", "signs=0")
    assert not any(run.label for run in prepare(recipe, "bppo", recipe.model, tmp_path).runs)


def test_stage_two_keeps_the_basis_that_guessed_steps_gave_stage_one(real, tmp_path):
    guessing = ("data.learned_labels=true", "bppo.outcome_weight=0", "bppo.max_steps=1", "signs=0")
    recipe = real(list(map(by_outcome, RUNS)), *guessing)
    first = str(train_bppo(recipe, tmp_path / "one"))
    assert prepare(recipe, "grpo", first, tmp_path / "two").settings.basis == "step"


@pytest.mark.parametrize("command", ["train bppo", "train bppo --dry-run", "quickstart"])
@pytest.mark.parametrize(
    ("shares", "cause"),
    [("{validation: 0}", "the validation split needs"), ("{test: 0.6}", "the trees need")],
)
def test_too_few_runs_are_refused_before_the_folder_is_claimed(
    cli, tiny_model, tmp_path, command, shares, cause
):
    write_runs("runs.jsonl", RUNS)
    settings = [f"model={tiny_model}", "data.path=runs.jsonl", f"data.shares={shares}", "signs=0", "far=0.5"]
    assert cause in cli(*command.split(), "--config", "real", "--out", "out", *settings, code=2).err
    assert not (tmp_path / "out").exists()


def test_sampling_with_vllm_means_whole_answers():
    assert load_recipe("stream-7b", ["grpo.vllm=colocate"]).grpo.answers == "whole"


def whole(failed, due=None, steps=3):
    return {"nodes": [0] * steps, "failed": failed, "due": due, "weight": 1}


@pytest.mark.parametrize(
    ("run", "paid"),
    [(whole(True, 1), [0, 1, 0.25, 0]), (whole(True), [1, 0.75, 0.5, 0]), (whole(False), [-7, -7, -7, 0])],
)
def test_the_reward_of_a_first_alarm(run, paid):
    assert rewards(run, 7).tolist() == paid


def test_the_chances_of_a_first_alarm():
    assert first_alarm_log_chances(torch.tensor([0.5, 0.2]).logit()).exp().tolist() == pytest.approx(
        [0.5, 0.1, 0.4]
    )


def test_a_false_alarm_costs_more_at_a_lower_rate():
    draw, runs = torch.Generator().manual_seed(0), [whole(failed, steps=1) for failed in (False, True) * 200]
    margins = [3 * torch.randn(1, generator=draw) + 5 * run["failed"] for run in runs]
    (high, dear), (low, cheap) = (operating_point(runs, margins, far) for far in (0.01, 0.1))
    assert high > low and dear > 2 * cheap
    assert (torch.cat(margins[::2]) - low).sigmoid().mean() == pytest.approx(0.1, abs=1e-3)


def test_validation_counts_only_an_alarm_on_time():
    runs = [whole(False), whole(True, 1), whole(True, 1), whole(True), whole(True)]
    margins = np.array([[0, 0, 0], [0, 1, 1], [1, 1, 0], [0, 0, 1], [0, 0, 0]])
    assert share_caught(runs, margins, 0.05) == 0.5


def test_frozen_layers_run_once_and_change_no_logit_or_gradient(tiny_model):
    model = with_lora(load_model(tiny_model, torch.float32), Lora(top_layers=1))
    frozen, calls, results = FrozenLayers(model), [], []
    model.get_decoder().layers[0].mlp.register_forward_hook(lambda *_: calls.append(1))
    for key, ids in (("a", [5, 6, 7]), ("b", [8, 9, 5]), ("a", [5, 6, 7])):
        model.zero_grad()
        with frozen.once(key):
            logits = model(torch.tensor([ids]), use_cache=False).logits
        logits.sum().backward()
        results.append(
            [logits, *(weight.grad.clone() for weight in model.parameters() if weight.requires_grad)]
        )
    torch.testing.assert_close(results[0], results[2])
    with frozen.once("a"):
        torch.testing.assert_close(model(torch.tensor([[5, 6]]), use_cache=False).logits, logits[:, :2])
    assert len(calls) == 2 and not FrozenLayers(load_model(tiny_model, torch.float32)).lacks(0)


@pytest.fixture
def real(tiny_model, tmp_path):
    def recipe(runs, *overrides):
        held = {f"reader{task}." for task in range(12, 16)}
        for name, wanted in (("train", False), ("validation", True)):
            write_runs(
                tmp_path / f"data/{name}.jsonl",
                [run for run in runs if (run.task.split()[-1] in held) == wanted],
            )
        tiny = [f"model={tiny_model}", f"data.path={tmp_path / 'data'}", "precision=float32", "signs=8"]
        return load_recipe(
            "real", [*tiny, "grpo.max_steps=4", "grpo.batch_size=2", "grpo.save_every=2", *overrides]
        )

    return recipe


def peak(auditor, run):
    return max(auditor.audit(run).risks)


@pytest.mark.slow
@pytest.mark.parametrize("labelled", [True, False])
def test_both_stages_learn_a_tiny_set(real, labelled, tmp_path):
    runs = [run if labelled else by_outcome(run) for run in RUNS[:32]]
    settings = real(runs, "lora=null", "bppo.epochs=12", "bppo.learning_rate=0.005", "bppo.save_every=48")
    settings.grpo.start = str(first := train_bppo(settings, tmp_path / "one"))
    for folder in (first, train_grpo(settings, tmp_path / "two")):
        auditor = Auditor.load(folder)
        assert min(peak(auditor, run) for run in runs[28:]) > max(peak(auditor, run) for run in runs[12:16])
        assert max(row.get("eval_caught", 0) for row in read_metrics(folder)) == 1
        assert auditor.judge(INVENTS.task, INVENTS.steps[:3]).basis == ("step" if labelled else "run")


@pytest.mark.slow
def test_the_best_checkpoint_is_kept_and_a_shallow_model_exports(real, tmp_path, monkeypatch):
    scores = iter([0.1, 0.9, 0.2])
    monkeypatch.setattr("forewarn.training.packed_trainer.share_caught", lambda *_: next(scores))
    folder = train_bppo(real(RUNS, "lora.depth=1", "bppo.max_steps=3", "bppo.save_every=1"), tmp_path / "one")
    best, last = (weights(folder / f"checkpoint-{step}") for step in (2, 3))
    assert largest_difference(weights(folder), best) == 0 < largest_difference(best, last)
    export(str(folder), tmp_path / "merged")
    merged, trained = (Auditor.load(path) for path in (tmp_path / "merged", folder))
    assert len(merged.model.model.model.layers) == 1
    assert merged.audit(INVENTS).risks == pytest.approx(trained.audit(INVENTS).risks, abs=1e-5)
    further = prepare(
        real(RUNS[:40], "signs=0", "bppo.text_weight=1"), "bppo", str(folder), tmp_path
    ).settings
    assert further.signs == trained.settings.signs != [] and not further.explains
    with pytest.raises(InputError, match="leave out --adapter"):
        export(str(folder), tmp_path / "adapter", adapter=True)


@pytest.mark.slow
def test_stage_two_raises_the_reward_from_its_anchor_and_resumes_exactly(real, tmp_path, monkeypatch):
    quick = (
        "bppo.max_steps=2",
        "bppo.keep_best=false",
        "grpo.keep_best=false",
        "lora.top_layers=1",
        "far=0.3",
    )
    eager = (
        "grpo.max_steps=24",
        "grpo.save_every=12",
        "grpo.log_every=6",
        "grpo.learning_rate=0.01",
        "grpo.kl=0.01",
    )
    settings = real(RUNS[:32], *quick, *eager)
    settings.grpo.start = str(train_bppo(settings, tmp_path / "one"))
    unbroken = train_grpo(settings, tmp_path / "whole")
    first, *_, last = [row for row in read_metrics(unbroken) if "reward" in row]
    assert last["reward"] > first["reward"] and last["kl"] > first["kl"]
    loss = FirstAlarmTrainer.compute_loss

    def breaking(trainer, *arguments, **options):
        if trainer.state.global_step == 14:
            raise KeyboardInterrupt
        return loss(trainer, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FirstAlarmTrainer, "compute_loss", breaking)
        train_grpo(settings, tmp_path / "broken")
    resumed = train_grpo(settings, tmp_path / "broken", resume=True)
    assert largest_difference(weights(resumed), weights(unbroken)) < 1e-5


@pytest.mark.slow
def test_the_quickstart_runs_it_in_bfloat16_with_checkpointing(cli, tiny_model, tmp_path):
    write_runs("runs.jsonl", map(by_outcome, library_runs(20)))
    settings = [f"model={tiny_model}", "data.path={runs.jsonl: 2}", "far=0.3", "lora.top_layers=1"]
    settings += ["precision=bfloat16", "gradient_checkpointing=true", "bppo.epochs=2", "grpo.max_steps=2"]
    assert "sampling_cache" not in cli("train", "grpo", "--config", "real", "--dry-run", *settings).out
    assert "as the model sees it" in cli("quickstart", "--config", "real", "--out", "q", *settings).err
    assert Auditor.load(tmp_path / "q/auditor").settings.calibration.far == 0.3
    assert largest_difference(*(weights(tmp_path / "q" / stage) for stage in ("bppo", "grpo"))) > 0
