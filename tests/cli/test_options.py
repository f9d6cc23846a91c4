import json
import re
from importlib.metadata import version

import pytest

from forewarn import InputError
from forewarn.cli.commands import COMMANDS, load_command
from forewarn.router.config import load_router_config
from forewarn.service.engines import load_fleet
from forewarn.training.recipe import load_recipe


def leaves():
    for name in COMMANDS:
        command = load_command(name)
        for inner, leaf in getattr(command, "commands", {"": command}).items():
            yield f"{name} {inner}".split(), leaf


def test_the_help_is_grouped_by_job_and_shows_one_spelling(cli):
    shown = cli("--help").out
    assert shown.index("Start") < shown.index("learn") < shown.index("Find errors") < shown.index("Measure")
    assert "bench" not in shown and "stock DPOTrainer" not in cli("train", "--help").out
    assert {"audit", "load"} <= set(re.findall(r"\w+", cli("speed", "--help").out))
    for words, leaf in leaves():
        flags = [[flag for flag in item.opts if flag[:2] == "--"] for item in leaf.params]
        assert not leaf.hidden and not any(item.hidden for item in leaf.params), words
        assert max(map(len, flags)) == 1 and ["--output"] not in flags, words
    assert cli("--version").out == f"forewarn {version('forewarn')}\n"


@pytest.mark.parametrize("value", ["nan", "-inf", "1e300", str(2**64)])
@pytest.mark.slow
def test_every_numeric_option_refuses_a_number_that_it_cannot_use(cli, value):
    tried = 0
    for words, leaf in leaves():
        for item in leaf.params:
            if type(item.default) in (int, float) and not (item.name == "seed" and value.isdigit()):
                assert item.opts[0] in cli(*words, f"{item.opts[0]}={value}", code=2).err
                tried += 1
    assert tried > 70


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("serve --model m --cache-gb inf", "--cache-gb inf"),
        ("serve --model m --max-request-mb inf", "--max-request-mb inf"),
        ("view runs.jsonl --threshold nan", "--threshold"),
        ("learn runs.jsonl --far 1e-320", "allow a higher one"),
        ("calibrate runs.jsonl --model m --far nan", "not between 0 and 1"),
        ("audit nothing.jsonl --model m --timeout inf", "nothing.jsonl"),
    ],
)
def test_an_extreme_number_gets_one_line(cli, command, cause):
    assert cause in cli(*command.split(), code=2).err


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("bppo.max_steps", "0100", 100),
        ("bppo.max_steps", "1_000", 1000),
        ("bppo.max_steps", "null", None),
        ("bppo.learning_rate", "1e-4", 0.0001),
        ("name", "1.10", "1.10"),
        ("name", "no", "no"),
        ("name", "2026-02-30", "2026-02-30"),
        ("data.path", "12:30", "12:30"),
        ("data.domains", "[maths, 007]", ["maths", "007"]),
        ("evidence", "yes", True),
        ("evidence", "False", False),
    ],
)
def test_a_setting_follows_its_fields_type(key, text, value, in_file, tmp_path):
    *section, field = key.split(".")
    line = f"{section[0]}:\n  {field}: {text}" if section else f"{field}: {text}"
    (path := tmp_path / "recipe.yaml").write_text("model: m\n" + line * in_file)
    recipe = load_recipe(path, [] if in_file else [f"{key}={text}"])
    found = getattr(getattr(recipe, section[0]) if section else recipe, field)
    assert found == value and type(found) is type(value)


def test_a_wrong_type_is_named_and_free_options_keep_their_own():
    with pytest.raises(InputError, match="start_seconds: Input should be a valid number"):
        load_fleet("cpu", ["start_seconds=2026-02-30"])
    given = "experts.small.options={top_p: 0.80, n: 2, revision: 0123, deep: {think: false}, stop: ['1', x]}"
    options = load_router_config("cpu", [given]).experts.small.options
    assert (
        json.dumps(options)
        == '{"top_p": 0.8, "n": 2, "revision": "0123", "deep": {"think": false}, "stop": ["1", "x"]}'
    )


@pytest.mark.parametrize(
    ("recipe", "change", "unfit"),
    [
        ("smoke", ["format=think", "grpo.answers=first_alarm"], "grpo.answers"),
        ("small", ["format=think"], "bppo.text_weight"),
        ("small", ["bppo.samples=2"], "bppo.samples"),
    ],
)
def test_a_setting_of_the_other_format_is_refused_with_overrides_that_mend_it(recipe, change, unfit):
    with pytest.raises(InputError, match=f"format uses {unfit}") as refusal:
        load_recipe(recipe, change)
    load_recipe(recipe, [*change, *re.findall(r"[\w.]+=[\w.]+", str(refusal.value))])
