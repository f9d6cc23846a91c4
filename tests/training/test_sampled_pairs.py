import pytest

from forewarn.base.files.storage import read_models
from forewarn.labelling import sampling
from forewarn.labelling.pairs import Pair
from forewarn.runs import write_runs
from forewarn.training.bppo.train import stock_row, train_bppo
from forewarn.training.stage import prepare

pytestmark = pytest.mark.slow


def test_think_answers_are_sampled_from_the_prompts_that_train(recipe, cli, tmp_path, monkeypatch):
    asked, sample = set(), sampling.sample

    def recorded(model, prompts, *rest):
        asked.update(map(tuple, prompts))
        return sample(model, prompts, *rest)

    monkeypatch.setattr(sampling, "sample", recorded)
    settings = recipe(
        "format=think", "evidence=true", "bppo.samples=1", "bppo.max_steps=1", "limits.answer=8"
    )
    out = train_bppo(settings, tmp_path / "bppo")
    job, pairs = prepare(settings, "bppo", settings.model, out), read_models(out / "pairs.jsonl", Pair)
    trained = {tuple(stock_row(job.form, pair)["prompt_ids"]) for pair in pairs}
    assert any("Checks:" in job.form.decode(prompt) for prompt in trained)
    assert trained <= asked

    # The command reads the prompt's settings from the trained model.
    asked.clear()
    paired = {pair.run.id for pair in pairs}
    write_runs(tmp_path / "runs.jsonl", [run for run in job.splits["train"] if run.id in paired])
    cli("data", "pairs", "runs.jsonl", "--prompt-format", "think", "--model", out, "-o", "pairs.jsonl")
    assert trained <= asked
