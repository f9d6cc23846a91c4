"""Record a real agent, learn from its outcomes, and test the gate. docs/guides/real-agent.md is the guide.

The same command goes on after an interruption.
"""

import json
import logging
import subprocess
import sys
from pathlib import Path
from typing import Literal

import agent
import typer
from arms import Arm, change, figures, retry_rate
from desk import make_tasks
from openai import APIError, OpenAI
from plumbing import study_folder, write_json
from replay import compare_labels, write_labelled, write_sample
from replies import api_key, shared_replies

from forewarn import Auditor, InputError

FAR, RETRIES, DEBUGGED = 0.05, 4, 20
TASKS = {"pilot": 40, "train": 300, "test": 160}
SAMPLE_TASKS = 1500


def learned(tasks, url, model, out):
    """The auditor's folder. It learns from the recording, which has a pass or a fail for each run."""
    Arm().play_all(tasks, url, model, folder := out / "train" / "ungated")
    if not ((auditor := out / f"learned-{FAR}") / "metrics.json").is_file():
        options = ["--out", auditor, "--far", str(FAR), "--outcomes-only"]
        command = [sys.executable, "-m", "forewarn", "learn", folder / "recorded.jsonl", *options]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return auditor / "auditor"


def compare_gates(tasks, url, model, auditor, folder):
    gate = ("--model", auditor, "--on-alarm", "retry", "--retries", RETRIES)
    gates = {
        "gate_with_no_feedback": Arm((*gate, "--no-feedback")),
        "gate_with_evidence": Arm(gate),
    }
    played = {"ungated": Arm().play_all(tasks, url, model, folder / "ungated")}
    # Other settings get other folders, so they can be tried on the same recording.
    folder /= f"far-{FAR}-retries-{RETRIES}"
    played |= {name: arm.play_all(tasks, url, model, folder / name) for name, arm in gates.items()}
    # As many retries as the busier gate made. The last arm shows what is only the luck of sampling.
    rivals = {
        "blind_retries": Arm(blind_rate=max(retry_rate(played[name]) for name in gates)),
        "no_sampling": Arm(temperature=0),
    }
    played |= {name: arm.play_all(tasks, url, model, folder / name) for name, arm in rivals.items()}
    return {
        name: figures(own, played["ungated"])
        | {f"against_{rival}": change(own, played[rival]) for rival in rivals if name in gates}
        for name, own in played.items()
    }


def study(
    stage: Literal["pilot", "validation", "test", "debug", "label", "sample"],
    upstream: str = "http://127.0.0.1:8001/v1",
    model: str = "SmolLM2-360M-Instruct",
    out: Path = Path("runs/helpdesk"),
):
    """`pilot` plays a few tasks with no gate, and `validation` tries the gates on those. `test` is unseen."""
    tasks = make_tasks(TASKS)
    # A wrong address or model is then found before the folder is tied to it.
    agent.ask(
        OpenAI(base_url=upstream, api_key=api_key()), model, [{"role": "user", "content": "Hello."}], ""
    )
    with study_folder(out, model), shared_replies(upstream, out / "replies") as url:
        if stage == "pilot":
            played = Arm().play_all(tasks["pilot"], url, model, out / "validation" / "ungated")
            result = figures(played, played)
        elif stage == "label":
            result = {}
            for split, own in tasks.items():
                folder = out / ("validation" if split == "pilot" else split) / "ungated"
                result[split] = write_labelled(own, Arm().play_all(own, url, model, folder), folder)
        elif stage == "sample":
            own = make_tasks(TASKS | {stage: SAMPLE_TASKS})[stage]
            result = write_sample(own, Arm().play_all(own, url, model, out / stage), out / stage)
        elif stage == "debug":
            auditor = Auditor.load(learned(tasks["train"], url, model, out))
            played = Arm().play_all(tasks["test"], url, model, out / "test" / "ungated")
            failed = [task for task, own in zip(tasks["test"], played, strict=True) if not own.right]
            result = compare_labels(failed[:DEBUGGED], url, model, auditor, out / "debug")
        else:
            auditor = learned(tasks["train"], url, model, out)
            result = compare_gates(
                tasks["test" if stage == "test" else "pilot"], url, model, auditor, out / stage
            )
        write_json(out / f"{stage}.json", result)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    log = logging.getLogger("forewarn")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        typer.run(study)
    except APIError as error:
        sys.exit(f"error: the model did not answer ({error}); check --upstream and --model, and repeat")
    except InputError as error:
        sys.exit(f"error: {error}")
