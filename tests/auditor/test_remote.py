"""`RemoteAuditor` against stand-ins. tests/service has the real service."""

from fastapi import FastAPI, Request
from helpers import run_script
from servers import ScriptedServer, serving

from forewarn import RemoteAuditor

FORKING = """
import multiprocessing, sys
from forewarn import RemoteAuditor

auditor = RemoteAuditor(sys.argv[1], timeout=10)

def port(_):
    return auditor.judge("t", [{"agent": "a", "content": "x"}]).reason

before = port(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(before, *pool.map(port, [0]), port(0))
"""


def test_a_forked_process_has_connections_of_its_own(tmp_path):
    app = FastAPI()

    @app.post("/v1/audit")
    def callers_port(request: Request):
        return {"status": "continue", "judged_step": 0, "reason": str(request.client.port)}

    with serving(app) as url:
        before, child, after = map(int, run_script("-c", FORKING, url, cwd=tmp_path).stdout.split())
    assert child not in (before, after)


def test_a_run_over_the_size_limit_is_judged_on_its_latest_steps():
    def answer(body):
        if len(body["steps"]) > 3 or "huge" in str(body):
            return 413, {"detail": "too large"}
        return {"status": "alarm", "judged_step": 1, "step": 0, "reason": body["steps"][0]["content"]}

    steps = [{"agent": "a", "content": f"step {number}"} for number in range(10)]
    with ScriptedServer(answer) as server:
        verdict = RemoteAuditor(server.url).judge("t", steps)
        assert RemoteAuditor(server.url).judge("huge", steps).status == "unjudged"
    assert (verdict.judged_step, verdict.step, verdict.reason, verdict.steps_left_out) == (9, 8, "step 8", 8)
