"""A benchmark: seconds and peak memory of five commands, at their usual size and at ten times it.

It lives here because mining's teacher and embeddings are scripted, so that only our own work is timed.
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from servers import ScriptedServer, chat_reply, embeddings_reply

RUNS, MINED = 10_000, 300
PREDICT = """
from forewarn import read_runs
from forewarn.evaluation.predictions import prediction_for
from forewarn.base.files.storage import write_models
runs = read_runs("test.jsonl")
write_models("predictions.jsonl", (prediction_for(run, 1, 1, risks=[0.6] * len(run.steps)) for run in runs))
"""


def teacher(body):
    """Every step teaches something new, which is the costliest case."""
    if "input" in body:
        return embeddings_reply(body, 384)
    if '"same_as"' in (prompt := body["messages"][0]["content"]):
        return chat_reply(json.dumps({"same_as": 0}))
    words = " ".join(map(str, random.Random(prompt).sample(range(10_000), 12)))
    return chat_reply(json.dumps({"indicators": [{"name": "Slip", "definition": words, "trigger": words}]}))


def search_and_stop(viewer):
    url = re.search(r"http://\S+", viewer.stderr.readline())[0]
    with urllib.request.urlopen(f"{url}/api/runs?q=lamp") as reply:
        assert json.load(reply)["rows"]
    viewer.kill()


def measured(command, folder, use=None):
    started, arguments = time.perf_counter(), [sys.executable, "-m", "forewarn", *command.split()]
    process = subprocess.Popen(
        arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    said = use(process) if use else process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert use or status == 0, said
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss // 1024:,} MB"


def main():
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as folder, ScriptedServer(teacher) as server:
            # In other processes, because a child's peak memory starts from its parent's.
            measured(f"data simulate --tasks {scale * RUNS // 2} -o test.jsonl", folder)
            subprocess.run([sys.executable, "-c", PREDICT], cwd=folder, check=True)
            with Path(folder, "test.jsonl").open() as lines, Path(folder, "some.jsonl").open("w") as some:
                some.writelines(next(lines) for _ in range(2 * scale * MINED))
            models = (
                f"--model chat --base-url {server.url} --embedding-model words --embedding-url {server.url}"
            )
            for name, command, use in (
                ("split", "data split test.jsonl -o splits", None),
                ("pairs", "data pairs test.jsonl -o pairs.jsonl", None),
                ("score", "score predictions.jsonl", None),
                ("view", "view test.jsonl predictions.jsonl --port 0", search_and_stop),
                ("mine", f"indicators mine some.jsonl {models}", None),
            ):
                print(f"{scale}x {name}: {measured(command, folder, use)}", flush=True)


if __name__ == "__main__":
    main()
