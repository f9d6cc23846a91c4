import json
import shutil
import sys

import ablate
import pytest
from ablation_table import Name, summarised
from helpers import largest_difference, make_run, weights

from forewarn import Auditor
from forewarn.evaluation.predictions import prediction_for
from forewarn.training.recipe import load_recipe

RUNS = [make_run(f"r{number}", fault=1) for number in range(200)]


def catching(count):
    steps = [1] * count + [None] * (len(RUNS) - count)
    return [*map(prediction_for, RUNS, steps, steps)]


def test_an_interval_covers_both_the_tasks_and_the_seeds():
    base, steady, erratic = Name("base", ()), Name("bppo", ()), Name("grpo", ())
    results = {
        base: {0: catching(100)},
        steady: {seed: catching(110) for seed in range(3)},
        erratic: {0: catching(0), 1: catching(130), 2: catching(200)},
    }
    found = summarised(results, [(steady, base), (erratic, base), (Name("both", ()), base)])
    assert [arm["step_accuracy"] for arm in found["arms"].values()] == [50, 55, 55]
    assert found["arms"]["grpo"]["ass"] == 0 and found["arms"]["grpo"]["seeds"][1]["step_accuracy"] == 65
    gains = {name: own["intervals"]["step_accuracy"] for name, own in found["differences"].items()}
    assert gains.keys() == {"bppo less base", "grpo less base"}
    assert 0 < gains["bppo less base"][0] < 5 and gains["grpo less base"][0] < -20


@pytest.mark.parametrize(
    ("override", "values"),
    [
        ("grpo.kl=[0.10, 1e-3]", ["0.10", "1e-3"]),
        ("lora=[null,{rank: 2}]", ["null", "{rank: 2}"]),
        ("data.domains=[maths,lookup]", None),
        ("data.domains=[[maths],[maths,lookup]]", ["[maths]", "[maths,lookup]"]),
        ("grpo.rewards=[step,my.py:brief]", None),
        ("grpo.reward_weights=[[1,0],[1,1]]", ["[1,0]", "[1,1]"]),
        ("grpo.kl=0.1", None),
    ],
)
def test_what_is_a_sweep(override, values):
    assert ablate.swept_values(override) == values


def test_several_gpus_get_a_launcher():
    paper, adapter = load_recipe("paper-7b"), load_recipe("stream-7b")
    assert ablate.default_launcher(paper, 4)[-3] == "4" and "fsdp" in ablate.default_launcher(paper, 4)[-1]
    assert ablate.default_launcher(adapter, 2)[-1] == "--multi_gpu"
    assert ablate.default_launcher(adapter, 1) == []


@pytest.fixture
def run(cli, tiny_overrides):
    def call(*more, code=0):
        command = ["train/ablate.py", "--config", "smoke", "--out", "out", "--json", *tiny_overrides]
        printed = cli(*command, *more, code=code)
        return printed.err if code else (json.loads(printed.out), printed.err)

    return call


@pytest.mark.slow
def test_four_arms_share_one_test_and_resume(run, tmp_path):
    out, usual = tmp_path / "out", ("grpo.answers=first_alarm", "--seeds", 2)
    assert "none of these arms" in run(*usual, "--gather", code=2)
    assert "29 different tasks" in run(*usual, "data.tasks.calibration=3", code=2)
    run("grpo.answers=first_alarm", "--arms", "both", "--seeds", "1,")
    part, said = run(*usual, "--gather")
    assert [*part["arms"]] == ["both"] and len(part["unfinished"]) == 6 and "Training" not in said
    whole, said = run(*usual)
    assert [*whole["arms"]] == ["base", "bppo", "grpo", "both"] and said.count("Training ") == 4
    assert [*whole["arms"]["both"]["by_paper_domain"]] == ["Math", "Coding", "Agentic"]
    assert len(whole["differences"]) == 4 and "tfidf" in whole["rivals"]
    for arm, stages in (("bppo", ["bppo"]), ("grpo", ["grpo"]), ("both", ["bppo", "grpo"])):
        assert Auditor.load(out / arm / "seed-0/model").settings.stages == stages
    assert largest_difference(*(weights(out / f"bppo/seed-{seed}/model") for seed in (0, 1))) > 1e-4
    assert "grpo.kl was" in run(*usual, "grpo.kl=0.2", code=2)
    assert "Training" not in run(*usual, "grpo.kl=0.2", "--arms", "bppo")[1]
    swept, said = run("grpo.answers=first_alarm", "grpo.kl=[0.1,0.2]", "--arms", "bppo,both")
    assert [*swept["arms"]] == ["bppo", "both grpo.kl=0.1", "both grpo.kl=0.2"]
    assert swept["split"] == "validation" and said.count("Training ") == 2
    assert "both grpo.kl=0.2 less both grpo.kl=0.1" in swept["differences"]
    for heavy in (out / "data", *out.glob("*/seed-*/model")):
        shutil.rmtree(heavy)
    assert run(*usual, "--gather")[0] == whole


@pytest.mark.slow
def test_think_is_trained_by_a_launcher(run, tmp_path):
    settings = ("format=think", "bppo.samples=0", "bppo.max_steps=1", "limits.answer=8", "data.tasks.test=1")
    assert "was not trained" in run(*settings, "--arms", "bppo", "--launcher", "false", code=2)
    found, _ = run(*settings, "--arms", "base,bppo", "--launcher", sys.executable)
    assert [own["seeds"]["0"]["counts"]["unjudged"] for own in found["arms"].values()] == [2, 2]
    assert Auditor.load(tmp_path / "out/bppo/seed-0/model").settings.prompt_format == "think"
