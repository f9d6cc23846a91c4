"""Commands that write, when the disk fills, they are killed or interrupted, or another writes there too."""

import shutil
import subprocess
import sys

import pytest
from helpers import ROOT

from forewarn import write_runs
from forewarn.labelling.simulate import practice_tasks, simulate
from forewarn.runs.files import exclusive

COMMANDS = {
    "import": "data import in.jsonl -o out/a.jsonl",
    "simulate": "data simulate --tasks 30 -o out/a.jsonl",
    "split": "data split in.jsonl -o out",
    "filter": "data filter in.jsonl -o out/a.jsonl",
    "inject": "data inject in.jsonl -o out/a.jsonl",
    "rename": "data rename in.jsonl -o out/a.jsonl",
    "pairs": "data pairs in.jsonl -o out/a.jsonl",
    "debates": "data debates --limit 30 -o out/a.jsonl",
}
# Each strikes when a file reaches 4 kB. Python ignores that signal, so by default the write fails.
FAULTS = {
    "full": ("signal.SIG_IGN", 2, "check the path and the free space"),
    "killed": ("lambda *_: os.kill(os.getpid(), signal.SIGKILL)", -9, ""),
    "interrupted": ("signal.default_int_handler", 130, "repeat the command"),
}


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("command", COMMANDS)
def test_earlier_results_survive_and_the_same_command_then_works(cli, tmp_path, command, fault):
    handler, code, remedy = FAULTS[fault]
    write_runs(tmp_path / "in.jsonl", simulate(practice_tasks(1), 30))
    cli(*COMMANDS[command].split())
    whole = visible(tmp_path / "out")
    for name in whole:
        (tmp_path / "out" / name).write_text("earlier\n")
    program = (
        f"import os, resource, signal, forewarn.cli\nsignal.signal(signal.SIGXFSZ, {handler})\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))\nforewarn.cli.main()"
    )
    done = subprocess.run(
        [sys.executable, "-B", "-c", program, *COMMANDS[command].split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (code, False) and remedy in done.stderr
    assert visible(tmp_path / "out") == dict.fromkeys(whole, b"earlier\n")
    cli(*COMMANDS[command].split())
    assert visible(tmp_path / "out") == whole


def test_a_second_split_into_one_folder_is_refused(cli, tmp_path):
    shutil.copy(ROOT / "tests/stored/v1/runs.jsonl", tmp_path)
    with exclusive(tmp_path / "data/.train.jsonl.lock", tmp_path):
        assert "another command is writing" in cli("data", "split", "runs.jsonl", code=2).err
    assert visible(tmp_path / "data") == {}
