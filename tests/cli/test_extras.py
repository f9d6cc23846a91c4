"""A command that needs no torch never asks for an extra that holds it."""

import subprocess
import sys

import pytest

LEARN = "lightgbm scipy sklearn jinja2 matplotlib"
PROXY = "fastapi starlette uvicorn prometheus_client aiohttp urllib3 psutil"
TRAIN = "torch transformers trl peft accelerate datasets"
CODE = (
    "import sys, forewarn.cli; sys.modules.update(dict.fromkeys(sys.argv[1].split()));"
    "forewarn.cli.main(sys.argv[2:])"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("learn", "learn"),
        ("scan", "learn"),
        ("eval auditor --model auditor", "learn"),
        ("view logs.jsonl", "proxy"),
        ("serve --model auditor", "proxy"),
        ("quickstart", "train"),
    ],
)
def test_the_base_install_names_the_lightest_extra_that_will_do(tmp_path, command, extra):
    arguments = [sys.executable, "-c", CODE, f"{LEARN} {PROXY} {TRAIN}", *command.split()]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and f"from the `{extra}` extra" in done.stderr, done.stderr
