"""Time the viewer's pages in Chromium, with 10,000 practice runs and one run of 1,000 steps.

    python eval/viewer_speed.py

It needs `chromium` on the PATH and the `dev` extra. The viewer's code is in src/forewarn/service/viewer.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from forewarn import Run, write_runs
from forewarn.base.files.storage import write_models
from forewarn.evaluation.predictions import prediction_for
from forewarn.labelling.simulate import practice_tasks, simulate


def write_files(folder: Path) -> None:
    runs = simulate(practice_tasks(0), 5000)
    wordy = [step.model_copy(update={"content": f"{step.content} " * 20}) for step in runs[0].steps]
    runs.append(Run(id="long", task="A long run", steps=list(islice(cycle(wordy), 1000))))
    write_runs(folder / "test.jsonl", runs)
    predictions = (prediction_for(run, None, None, risks=[0.1] * len(run.steps)) for run in runs)
    write_models(folder / "predictions.jsonl", predictions)


def time_pages(page: Page, url: str) -> dict[str, float]:
    def seconds(action: Callable[[], object], ready: str) -> float:
        started = time.perf_counter()
        action()
        page.wait_for_function(f"() => {ready}")
        page.evaluate("() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return round(time.perf_counter() - started, 2)

    rows, current = (
        "document.querySelectorAll('tbody tr').length",
        "document.querySelector('[aria-current] a')?.text",
    )
    figures = {
        "list": seconds(lambda: page.goto(f"{url}/#/?"), f"{rows} === 100"),
        "search": seconds(lambda: page.fill("[type=search]", "a long run"), f"{rows} < 100"),
    }
    page.goto("about:blank")
    return figures | {
        "long_run": seconds(lambda: page.goto(f"{url}/#/run/long/900"), f"{current} === '900'"),
        "next_step": seconds(lambda: page.keyboard.press("j"), f"{current} === '901'"),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder))
        command, started = [sys.executable, "-m", "forewarn", "view", ".", "--port", "0"], time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as viewer:
            try:
                url = re.search(r"http://\S+", viewer.stderr.readline())[0]
                figures = {"start": round(time.perf_counter() - started, 2)}
                with sync_playwright() as playwright:
                    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
                    print(json.dumps(figures | time_pages(page, url), indent=2))
            finally:
                viewer.terminate()


if __name__ == "__main__":
    main()
