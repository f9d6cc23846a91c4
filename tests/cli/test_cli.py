import json

import pytest
from helpers import ROOT, make_run, run_script

from forewarn import write_runs
from forewarn.training.recipe import Recipe, load_recipe


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bppo.learning_rat=1"], "bppo.learning_rat: unknown key"),
        (["bppo.epochs=-1"], "bppo.epochs: Input should be greater than 0"),
        (["epochs"], "write key=value"),
        (["--config", "nothing.yaml"], "no recipe nothing.yaml"),
        (["--config", "twice.yaml"], "line 2: invalid YAML (the key model is repeated)"),
        (["model=./nowhere"], "./nowhere does not exist"),
        (["data.path=empty.jsonl"], "no runs found"),
        (["data.path=safe.jsonl", "data.learned_labels=false"], "no failed run"),
        (["data.domains=[chess]"], "choose from shopping, maths, lookup, coding, helpdesk"),
        (["limits.context=99999"], "reads 32768 tokens"),
        (["limits.context=50"], "too small"),
    ],
)
def test_bad_input_gets_one_line_before_any_training(cli, tiny_overrides, tmp_path, arguments, cause):
    (tmp_path / "empty.jsonl").touch()
    (tmp_path / "twice.yaml").write_text("model: a\nmodel: b\n")
    write_runs(tmp_path / "safe.jsonl", [make_run().model_copy(update={"group": "one"})])
    printed = cli("train", "bppo", "--out", "out", *tiny_overrides, *arguments, code=2)
    assert cause in printed.err and printed.err.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_stage_two_without_stage_one_says_what_to_do(cli, tiny_overrides):
    assert "run `forewarn train bppo` first" in cli("train", "grpo", *tiny_overrides, code=2).err


def test_pairs_from_held_out_runs_are_refused(cli, tiny_overrides):
    cli("data", "simulate", "--tasks", 10)
    cli("data", "pairs", "runs.jsonl")
    printed = cli("train", "bppo", *tiny_overrides, "data.path=runs.jsonl", "data.pairs=pairs.jsonl", code=2)
    assert "build pairs from train alone" in printed.err


def test_an_input_is_never_overwritten(cli):
    cli("data", "simulate", "--tasks", 3)
    assert "also an input" in cli("data", "pairs", "runs.jsonl", "-o", "runs.jsonl", code=2).err
    assert json.loads(cli("data", "check", "runs.jsonl", "--json").out)["failed"] == 3


def test_help_loads_no_torch(tmp_path):
    heavy = "{'torch', 'numpy', 'pydantic'} & set(sys.modules)"
    code = f"import sys, forewarn.cli as c\ntry: c.main(['--help'])\nfinally: assert not {heavy}"
    assert "quickstart" in run_script("-c", code, cwd=tmp_path).stdout


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs/auditor").glob("*.yaml")), ids=lambda path: path.stem
)
def test_every_shipped_recipe_loads(path):
    assert load_recipe(path.stem).name == path.stem


def test_the_fsdp_config_loads_in_accelerate():
    from accelerate.commands.config.config_args import load_config_from_file

    assert load_config_from_file(str(ROOT / "configs/accelerate/fsdp.yaml")).distributed_type == "FSDP"


def test_every_setting_is_documented():
    manual, schema = (ROOT / "docs/reference/training.md").read_text(), Recipe.model_json_schema()
    names = {name for section in (schema, *schema["$defs"].values()) for name in section["properties"]}
    assert [name for name in names if f"{name}`" not in manual] == []
