import logging
import runpy
import sys
from functools import partial

import absl.logging
import pytest
from helpers import ROOT, ScriptedModel

from forewarn import Auditor
from forewarn.auditor.folder import Settings
from forewarn.cli import main, run_script
from forewarn.router.judge_format import WORDS
from forewarn.scorers.language.prompts import Limits
from forewarn.scorers.language.stream import StreamFormat
from forewarn.scorers.language.think import ThinkFormat
from forewarn.training.recipe import load_recipe

# rouge-score brings absl, which would close pytest's captured stream when uvicorn sets up logging.
absl.logging.get_absl_handler().python_handler.stream = sys.__stderr__


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from random_model import save_random_model

    return str(save_random_model(tmp_path_factory.mktemp("tiny"), words=WORDS))


@pytest.fixture(scope="session")
def tokenizer(tiny_model):
    from forewarn.models.loading import load_tokenizer

    return load_tokenizer(tiny_model)


@pytest.fixture(scope="session")
def stream(tokenizer):
    return StreamFormat(tokenizer, Limits())


@pytest.fixture(scope="session")
def think(tokenizer):
    return ThinkFormat(tokenizer, Limits())


@pytest.fixture(scope="session")
def tiny_overrides(tiny_model):
    return [
        f"model={tiny_model}",
        "data.tasks={train: 6, validation: 2, calibration: 29, test: 4}",
        "limits.answer=32",
        "bppo.log_every=1",
        "grpo.learning_rate=0.001",
    ]


@pytest.fixture(scope="session")
def recipe(tiny_overrides):
    return lambda *overrides: load_recipe("smoke", [*tiny_overrides, *overrides])


@pytest.fixture(scope="session")
def talking_model(recipe, tmp_path_factory):
    """A tiny full fine-tune that gives well-formed answers often enough for rewards to differ."""
    from forewarn.training.bppo.train import train_bppo

    settings = recipe("lora=null", "bppo.epochs=25", "bppo.learning_rate=0.01", "bppo.save_every=999")
    return train_bppo(settings, tmp_path_factory.mktemp("talking"))


@pytest.fixture
def scripted_auditor(tokenizer):
    return Auditor(ScriptedModel(tokenizer), Settings())


@pytest.fixture(scope="session")
def servable_adapter(recipe, tmp_path_factory):
    """A trained adapter on a base that vLLM can run."""
    from random_model import save_random_model

    from forewarn.training.bppo.train import train_bppo

    base = save_random_model(tmp_path_factory.mktemp("servable"), "servable", WORDS)
    return train_bppo(recipe(f"model={base}", "bppo.epochs=3"), tmp_path_factory.mktemp("adapter"))


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    # The command line sets up logging for its whole process.
    for logger in map(logging.getLogger, ("forewarn", "forewarn.monitor")):
        for name in ("handlers", "propagate"):
            monkeypatch.setattr(logger, name, getattr(logger, name))
        request.addfinalizer(partial(logger.setLevel, logger.level))

    def call(*arguments, code=0):
        """The first may be a script, such as eval/vote.py."""
        name, *rest = words = [str(argument) for argument in arguments]
        with pytest.raises(SystemExit) as ended:
            run_script(runpy.run_path(str(ROOT / name))["main"], rest) if name.endswith(".py") else main(
                words
            )
        printed = capsys.readouterr()
        assert ended.value.code == code, printed.err
        return printed

    return call


@pytest.fixture
def checker():
    """A server that checks indicators and embeds."""
    from servers import ScriptedServer, checking

    with ScriptedServer(checking) as server:
        yield server


def pytest_collection_modifyitems(items):
    for item in items:
        if {"talking_model", "servable_adapter"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
