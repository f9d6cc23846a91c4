"""A job on several cores. Each runs in a new process, since one with other threads never forks."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from library import library_runs

from forewarn import write_runs

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")]
OPENING = """
import itertools, os, sys, threading, time, warnings
from forewarn.base import cores
cores._SECONDS_ALONE, os.sched_getaffinity = {}, lambda _: range(2)
"""
ENDLESS = """
import signal
# A suite that a shell began in the background ignores Ctrl-C, and so would its children.
signal.signal(signal.SIGINT, signal.default_int_handler)
for count, (_, pid) in enumerate(cores.on_all_cores(lambda _: os.getpid(), itertools.count())):
    if count == 1000:
        print("started", flush=True)
"""


def started(code, *arguments, alone=0, **options):
    command = [sys.executable, "-c", OPENING.format(alone) + code, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def output(code, *arguments, **options):
    return started(code, *arguments, **options).communicate(timeout=200)


def test_results_come_in_order_from_other_processes_and_little_is_read_ahead():
    code = """
items, pids, ahead = itertools.count(), set(), 0
def taken():
    global last
    for last in itertools.islice(items, 5000):
        yield last
def work(item):
    if item > 100:
        warnings.warn("said once")
    return item * 2, os.getpid()
for place, (item, (double, pid)) in enumerate(cores.on_all_cores(work, taken())):
    assert (item, double) == (place, 2 * place)
    pids, ahead = pids | {pid}, max(ahead, last - place)
print(place, len(pids) > 1, ahead < 300)
"""
    out, err = output(code)
    assert out == "4999 True True\n" and err.count("UserWarning: said once") == 1


@pytest.mark.parametrize(
    ("before", "options"),
    [("", {"alone": 60}), ("threading.Thread(target=time.sleep, args=[99], daemon=True).start()", {})],
    ids=["short job", "other thread"],
)
def test_it_stays_in_one_process(before, options):
    code = "print({pid for _, pid in cores.on_all_cores(lambda _: os.getpid(), range(500))} == {os.getpid()})"
    assert output(f"{before}\n{code}", **options) == ("True\n", "")


@pytest.mark.parametrize(
    ("fault", "error"),
    [("1 / 0", "ZeroDivisionError"), ("os._exit(9)", "InputError: a worker process was killed")],
)
def test_a_workers_failure_ends_the_job(fault, error):
    code = f"list(cores.on_all_cores(lambda item: item == 300 and {fault}, range(500)))"
    assert error in output(code)[1].splitlines()[-1]


@pytest.mark.parametrize(("send", "sign"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)])
def test_no_worker_outlives_the_job(send, sign):
    job = started(ENDLESS, start_new_session=True)
    assert job.stdout.readline() == "started\n"
    workers = psutil.Process(job.pid).children()
    time.sleep(0.5)
    send(job.pid, sign)
    # The pipes close only once the workers have ended too.
    try:
        _, err = job.communicate(timeout=60)
    finally:
        job.kill()
    assert len(workers) == 2 and err.count("Traceback") == (sign == signal.SIGINT)


def test_commands_write_the_same_files_on_one_core_and_on_two(tmp_path):
    write_runs(tmp_path / "logs.jsonl", library_runs())
    code = """
from forewarn.cli import main
os.register_at_fork(after_in_parent=lambda: print("forked", file=sys.stderr))
main(sys.argv[1:])
"""
    for command, files in [
        ("learn logs.jsonl --out {}/learned", ["learned/auditor/learned.json", "learned/predictions.jsonl"]),
        ("audit logs.jsonl --model 999/learned/auditor --out {}/audited.jsonl", ["audited.jsonl"]),
        ("scan logs.jsonl --model 999/learned/auditor --out {}/s", ["s/findings.jsonl", "s/report.html"]),
    ]:
        for alone in (999, 0):
            _, err = output(code, *command.format(alone).split(), alone=alone, cwd=tmp_path)
            assert ("forked" in err) == (alone == 0), err
        for name in files:
            assert (tmp_path / "0" / name).read_text() == (tmp_path / "999" / name).read_text()


def test_a_rule_that_keeps_a_count_sees_every_run(tmp_path):
    write_runs(tmp_path / "logs.jsonl", runs := library_runs())
    rule = "seen = []\ndef counted(step, run):\n    seen.append(1)\n    return f'number {len(seen)}'\n"
    (tmp_path / "rules.py").write_text(rule)
    code = "from forewarn.cli import main\nmain('scan logs.jsonl --rules rules.py --out s'.split())"
    output(code, cwd=tmp_path)
    steps = sum(run.input_steps().count(False) for run in runs)
    assert f'"number {steps}"' in (tmp_path / "s/findings.jsonl").read_text()
