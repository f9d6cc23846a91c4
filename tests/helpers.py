import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from forewarn import Label, Run, Step, Verdict
from forewarn.models import Usage

ROOT = Path(__file__).parents[1]


def shared(name):
    path = Path(os.environ.get("FOREWARN_DATA", ROOT.parent / "shared" / "data"), name)
    if not path.exists():
        pytest.skip(f"the public data set {name} is absent; set FOREWARN_DATA to the folder that holds it")
    return path


def make_run(name="r", texts=("one", "two", "three"), fault=-1, **fields):
    steps = [Step(agent=f"agent{index % 2}", content=text) for index, text in enumerate(texts)]
    label = None if fault is None else Label(step=fault, reason="a wrong number" if fault >= 0 else "")
    return Run(**{"id": name, "task": f"Task {name}", "steps": steps, "label": label} | fields)


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def run_script(*arguments, cwd, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def weights(folder):
    from safetensors.torch import load_file

    (file,) = Path(folder).glob("*.safetensors")
    return load_file(file)


def largest_difference(first, second):
    assert first.keys() == second.keys()
    return max((first[name] - second[name]).abs().max().item() for name in first)


class ScriptedModel:
    """Its risk is high on a line with BAD in it, and it fails on a prompt with CRASH in it."""

    def __init__(self, tokenizer, reply=" here|agent0|agent0 used a bad value"):
        self.tokenizer, self.reply, self.passes = tokenizer, reply, 0

    usage = Usage()

    def session(self):
        return self

    shared_session = session

    def check_health(self):
        pass

    def logits(self, ids, positions, tokens):
        from forewarn.models import ModelFailure

        self.passes += 1
        if "CRASH" in self.tokenizer.decode(ids):
            raise ModelFailure("out of memory")
        lines = [self.tokenizer.decode(ids[: position + 1]).splitlines()[-1] for position in positions]
        return [[0.0, float("nan") if "NAN" in line else 4.0 if "BAD" in line else -4.0] for line in lines]

    def generate(self, ids, max_tokens, done):
        reply = [*self.tokenizer.encode(self.reply), self.tokenizer.eos_token_id][:max_tokens]
        return next((reply[:end] for end in range(1, len(reply)) if done(reply[:end])), reply)


class KeywordAuditor:
    """Alarms on a step with BAD in it, and remembers each run that it was shown."""

    def __init__(self):
        self.shown = []

    def judge(self, task, steps, source=None):
        self.shown.append((task, [(step.agent, step.as_text()) for step in steps]))
        last = len(steps) - 1
        if "BAD" in steps[-1].as_text():
            return Verdict("alarm", last, 0.9, last, steps[-1].agent, "a bad value")
        return Verdict("continue", last, 0.1)


def transcript(run):
    return [(step.agent, step.as_text()) for step in run.steps]


def outcomes(monitor):
    return [attempt["outcome"] for attempt in monitor.runs[-1].meta["attempts"]]
