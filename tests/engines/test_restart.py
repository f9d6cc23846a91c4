import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from servers import free_port, service, wait_until

from forewarn import Auditor, RemoteAuditor
from forewarn.labelling.simulate import practice_tasks, simulate

pytestmark = pytest.mark.slow

TEAMS = 32


def test_32_teams_get_their_own_merged_risks_across_a_kill_and_a_restart(engine, trained, merged):
    runs = list({run.task: run for run in simulate(practice_tasks(seed=7), TEAMS)}.values())
    local, port, finished = Auditor.load(trained), free_port(), threading.Event()
    expected, verdicts = [local.audit(run).risks for run in runs], [[] for _ in runs]

    def work(url, run, own):
        auditor = RemoteAuditor(url, timeout=300)
        while not finished.is_set():
            watch = auditor.watch(run.task, reasons=False)
            for step in run.steps:
                own.append(watch.add(step))
                time.sleep(1 if own[-1].status == "unjudged" else 0)

    def everyone(status, since):
        return all(
            any(status(verdict) for verdict in own[start:])
            for own, start in zip(verdicts, since, strict=True)
        )

    with (
        engine(port, model=str(merged)) as (engine_url, launcher),
        service(Auditor.load("auditor", base_url=engine_url)) as url,
        ThreadPoolExecutor(TEAMS) as pool,
    ):
        teams = [pool.submit(work, url, *team) for team in zip(runs, verdicts, strict=True)]
        try:
            wait_until(lambda: min(map(len, verdicts)) >= 3, 300)
            for process in psutil.Process(launcher.pid).children(recursive=True):
                process.kill()
            wait_until(lambda: everyone(lambda verdict: verdict.risk is None, [0] * TEAMS), 120)
            assert httpx.get(f"{url}/healthz").status_code == 503
            with engine(port, model=str(merged)):
                marks = [len(own) for own in verdicts]
                wait_until(lambda: everyone(lambda verdict: verdict.risk is not None, marks), 300)
                assert httpx.get(f"{url}/healthz", timeout=60).status_code == 200
                finished.set()
                for team in teams:
                    team.result(300)
        finally:
            finished.set()

    gaps = []
    for run, own, risks in zip(runs, verdicts, expected, strict=True):
        assert [verdict.judged_step for verdict in own] == [*range(len(run.steps))] * (
            len(own) // len(run.steps)
        )
        gaps += [
            abs(verdict.risk - risks[verdict.judged_step]) for verdict in own if verdict.risk is not None
        ]
        assert all(engine_url in verdict.reason for verdict in own if verdict.status == "unjudged")
        # Relative, because most teams' risks are too near 0 to tell apart otherwise.
        judged = [verdict for verdict in own if verdict.risk is not None]
        assert [v.risk for v in judged] == pytest.approx([risks[v.judged_step] for v in judged], rel=1e-3)
    counts = Counter(verdict.status for own in verdicts for verdict in own)
    print(f"merged: {dict(counts)}, the largest gap in risk is {max(gaps):.1e}")
    assert len(runs) == TEAMS and max(gaps) < 1e-3
    assert expected[0][:3] != pytest.approx(expected[1][:3], rel=1e-3)
