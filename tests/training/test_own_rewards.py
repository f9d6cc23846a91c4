import json

import pytest
import torch

from forewarn import InputError
from forewarn.scorers.language.answers import CONTINUE, Answer
from forewarn.training.bppo.train import train_bppo
from forewarn.training.grpo import train as grpo
from forewarn.training.grpo.rewards import reward
from forewarn.training.recipe import load_recipe
from forewarn.training.run_folder import read_metrics
from forewarn.training.stage import prepare

REWARDS = """
import json

def brief(prompts, completions, completion_ids, answer, true_step, agents, trainer_state, **_):
    steps = [own and own.step for own in answer]
    with open(__file__ + ".seen", "w") as file:
        json.dump({"prompts": prompts, "completions": completions, "steps": steps, "agents": agents}, file)
    return [-len(ids) for ids in completion_ids]

async def constant(completions, **_):
    return [2.0] * len(completions)
"""


def test_the_published_constants_are_settings():
    settings = "grpo.payoffs={false_alarm: -3, miss: -2, wrong_agent: 0, right_step: 1, step_sigma: 2}"
    paid = load_recipe("smoke", [settings]).grpo.payoffs
    alarm = Answer(step=0, agent="lead", reason="Step 0 has the wrong limit")
    cases = ((alarm, -1), (CONTINUE, 2), (alarm, 2))
    totals = [sum(reward(answer, truth, ["lead", "b", "c"], False, paid)) for answer, truth in cases]
    assert totals == pytest.approx([-3, -2, 0.60653], abs=1e-5)


def test_own_rewards_are_weighed_with_the_built_in_ones(recipe, talking_model, tmp_path):
    (file := tmp_path / "mine.py").write_text(REWARDS)
    names = f"grpo.rewards=[step,{file}:brief,{file}:constant]"
    settings = recipe(f"grpo.start={talking_model}", names, "grpo.reward_weights=[3,0.1,0.5]")
    row = read_metrics(grpo.train_grpo(settings, tmp_path / "out"))[0]
    assert row["reward"] == pytest.approx(3 * row["rewards/step/mean"] + 0.1 * row["rewards/brief/mean"] + 1)
    assert row["rewards/brief/mean"] == -row["completions/mean_length"] and "rewards/format/mean" not in row
    seen = json.loads((tmp_path / "mine.py.seen").read_text())
    assert all(agents[-1] in prompt for prompt, agents in zip(seen["prompts"], seen["agents"], strict=True))
    assert any(step is not None for step in seen["steps"])
    file.write_text(REWARDS.replace("2.0", "3.0"))
    with pytest.raises(InputError, match=r"the reward \S+:brief changed"):
        grpo.train_grpo(settings, tmp_path / "out", resume=True)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["grpo.rewards=stepp"], "no reward 'stepp'; choose from format, step, agent"),
        (["grpo.rewards=gone.py:mine"], "cannot load gone.py"),
        (["grpo.rewards=mine.py:bare"], "mine.py:bare cannot be called"),
        (["grpo.rewards=mine.py:misspelt"], "missing a required argument: 'answers'"),
        (["grpo.rewards=[step]", "grpo.reward_weights=[1,2]"], "one weight for each"),
        (["grpo.rewards=step", "grpo.answers=first_alarm"], "need grpo.answers=whole"),
        (["grpo.payoffs.miss=-2", "grpo.answers=first_alarm"], "need grpo.answers=whole"),
    ],
)
def test_a_reward_that_cannot_work_is_refused_before_stage_one(
    cli, tiny_overrides, tmp_path, settings, cause
):
    (tmp_path / "mine.py").write_text("def bare(completions): ...\ndef misspelt(answers, **others): ...\n")
    assert cause in cli("quickstart", "--smoke", "--out", "q", *tiny_overrides, *settings, code=2).err
    assert not (tmp_path / "q").exists()


@pytest.mark.slow
def test_a_model_that_writes_nothing_takes_no_reward_for_text(recipe, tmp_path):
    silent = train_bppo(recipe("bppo.text_weight=0", "bppo.max_steps=1"), tmp_path / "one")
    with pytest.raises(InputError, match="writes no answers"):
        grpo.train_grpo(recipe(f"grpo.start={silent}", "grpo.rewards=step"), tmp_path / "two")


@pytest.mark.slow
def test_long_answers_keep_their_weight_under_vllms_rounding(recipe, tiny_model, tmp_path, monkeypatch):
    length, spread = 1024, 0.1

    class Engine:
        """Its log-probabilities are the trainer's, with the noise of sampling from a slightly other model."""

        def __init__(self, model, **_):
            self.model = model

        def sync_weights(self):
            pass

        @torch.no_grad()
        def generate(self, prompts, **_):
            answers, chances = torch.randint(10, 200, (len(prompts), length)), []
            for prompt, answer in zip(prompts, answers, strict=True):
                logits = self.model(torch.tensor([[*prompt, *answer]])).logits[0, -length - 1 : -1]
                own = logits.log_softmax(-1).gather(1, answer[:, None])
                chances.append((own + spread * torch.randn_like(own) + spread**2 / 2).tolist())
            return prompts, answers.tolist(), chances, None, None

    monkeypatch.setattr("trl.trainer.grpo_trainer.VLLMGeneration", Engine)

    def weight(*more):
        usual = (
            "grpo.vllm=colocate",
            "grpo.max_steps=1",
            f"limits.answer={length}",
            "grpo.samples_per_pass=1",
        )
        job = prepare(recipe(*usual, *more), "grpo", tiny_model, tmp_path)
        (trainer := grpo.build_trainer(job, grpo.prompt_rows(job))).train()
        return trainer.state.log_history[0].get("sampling/importance_sampling_ratio/mean")

    assert weight() == pytest.approx(1, abs=0.01) and weight("grpo.vllm_correction=sequence_mask") < 0.5
    assert weight("grpo.vllm_correction=null") is None


def test_the_papers_recipe_samples_with_vllm_on_a_gpu(monkeypatch):
    paper = load_recipe("paper-7b").grpo
    for has_gpu, mode in ((True, "colocate"), (False, None)):
        monkeypatch.setattr(torch.cuda, "is_available", lambda has_gpu=has_gpu: has_gpu)
        assert grpo.vllm_mode(paper) == mode
