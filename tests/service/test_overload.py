"""Deadlines, from the caller to the model and back."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from helpers import make_run, write_lines
from servers import ScriptedServer, service, wait_until

from forewarn import Auditor, RemoteAuditor, Step
from forewarn.adapters import Monitor
from forewarn.auditor.folder import Settings
from forewarn.live.door import Door, Question
from forewarn.models import ModelFailure
from forewarn.models.client import Client
from forewarn.models.served import ServedModel
from forewarn.pipelines.calibrate import calibrated_settings
from forewarn.rectifier import Gate
from forewarn.scorers import Score, Scorer
from forewarn.scorers.cascade import Blend, CascadeScorer
from forewarn.service.admission import Policy

FINE, BAD = ([{"agent": "a", "content": text}] for text in ("fine", "BAD"))


def post(url, steps=FINE, **fields):
    return httpx.post(f"{url}/v1/audit", json={"task": "t", "steps": steps, **fields}, timeout=60)


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


def hold(model, method, release):
    """Returns an event that is set once a call is being held."""
    own, entered = getattr(model, method), threading.Event()
    setattr(model, method, lambda *arguments: entered.set() or (release.wait(60) and own(*arguments)))
    return entered


def make_slow(scorer):
    scorer.turns._seconds, scorer.turns._work = 1000, 1


def test_a_call_with_no_time_is_refused_counted_and_not_retried(scripted_auditor, release):
    entered = hold(scripted_auditor.model, "logits", release)
    make_slow(scripted_auditor.scorer)
    with service(scripted_auditor) as url, ThreadPoolExecutor() as pool:
        first = pool.submit(post, url)
        entered.wait(60)
        assert post(url, BAD).status_code == 429
        verdict = RemoteAuditor(url).judge("t", BAD)
        assert verdict.status == "unjudged" and "overloaded" in verdict.reason
        local = Monitor(scripted_auditor).begin("t").review(BAD[0])
        assert local.status == "unjudged" and "overloaded" in local.reason
        metrics = httpx.get(f"{url}/metrics").text
        assert 'refusals_total{cause="deadline"} 2' in metrics and 'total{status="unjudged"} 2' in metrics
        assert httpx.get(f"{url}/healthz").status_code == 200
        release.set()
        assert first.result().json()["status"] == "continue"


class Cheap(Scorer):
    version = "1"

    def score(self, run):
        return Score(float(run.steps[-1].content.split()[0]), "the cheap reason")


@pytest.fixture
def cascade(scripted_auditor, tmp_path):
    blend = Blend(low=0.1, high=0.9, cheap_weight=0.01, costly_weight=1)
    auditor = Auditor(CascadeScorer(Cheap(), scripted_auditor.scorer, blend))
    safe = [make_run(f"r{number}", [str(0.2 + number / 100)]) for number in range(39)]
    return auditor.with_settings(calibrated_settings(auditor, safe, 0.05, tmp_path, "expected"))


@pytest.mark.filterwarnings("ignore::forewarn.auditor.CalibrationWarning")
@pytest.mark.slow
def test_a_cascade_falls_back_under_its_own_threshold_and_says_so(cascade, scripted_auditor, release, caplog):
    def steps(text):
        return [{"agent": "a", "content": text}]

    assert (
        cascade.settings.threshold
        < 0.2
        < cascade.settings.calibration.fallback_threshold
        == pytest.approx(0.57)
    )
    assert cascade.judge("t", steps("0.3 BAD")).alarm
    failed = cascade.judge("t", steps("0.8 CRASH"))
    assert failed.alarm and "out of memory" in failed.fallback
    assert cascade.audit(make_run(texts=["0.8 CRASH"])).status == "unjudged"

    entered = hold(scripted_auditor.model, "logits", release)
    with service(cascade) as url:
        slow = RemoteAuditor(url, timeout=4).judge("t", steps("0.3"))
        assert entered.is_set() and (slow.status, slow.fallback) == (
            "continue",
            "the model did not answer in time",
        )
        make_slow(cascade.scorer)
        quiet, alarm, sure = (post(url, steps(text)).json() for text in ("0.5", "0.6", "0.95"))
        assert [reply["status"] for reply in (quiet, alarm, sure)] == ["continue", "alarm", "alarm"]
        assert "overloaded" in alarm["fallback"] and sure["fallback"] is None
        assert "forewarn_fallbacks_total 3" in httpx.get(f"{url}/metrics").text
        Monitor(url).begin("t").review(steps("0.5")[0])
        assert "the cheap stage judged step 0 alone" in caplog.text


@pytest.mark.parametrize("through", ["monitor", "gate", "service"])
@pytest.mark.slow
def test_an_alarm_arrives_without_a_reason_that_is_slow(scripted_auditor, release, through):
    hold(scripted_auditor.model, "generate", release)
    with service(scripted_auditor) as url:
        if through == "gate":
            recording = Monitor(gate=Gate("auditor", auditor=url), timeout=4).begin("t")
            release_later = iter([Step(**BAD[0]), Step(**FINE[0])])
            recording.rectify(lambda feedback: (feedback and release.set()) or next(release_later))
            assert recording.attempts[0].outcome == "retry"
            reason = recording.attempts[0].checks[0].rationale
        else:
            verdict = (
                Monitor(url if through == "service" else scripted_auditor, timeout=4)
                .begin("t")
                .review(BAD[0])
            )
            assert verdict.alarm and verdict.step == 0
            reason = verdict.reason
    assert "no time to write a reason" in reason


@pytest.mark.parametrize("seconds", [5, 200, float("inf")])
def test_a_gates_remote_auditor_has_the_monitors_time(seconds):
    with ScriptedServer(lambda body: {"status": "continue", "judged_step": 0}) as server:
        gate = Gate("auditor", auditor=server.url)
        Monitor(gate=gate, timeout=seconds).begin("t").rectify(lambda _: Step(**FINE[0]))
        gate.review("t", [], FINE[0])
    assert [body["timeout"] for body in server.bodies] == pytest.approx([min(seconds, 1e6), 30], abs=4)


def test_health_follows_the_completions_and_recovers_with_no_traffic(tokenizer, stream):
    scores = {"now": None}

    def engine(body):
        if scores["now"] is None:
            return 400, {"error": "the engine is dead"}
        top = {f"token_id:{token}": scores["now"] for token in (stream.continue_token, stream.alarm_token)}
        return {"choices": [{"logprobs": {"top_logprobs": [top]}}]}

    with ScriptedServer(engine, [{"id": "m"}]) as server:
        auditor = Auditor(ServedModel(Client(server.url), "m", tokenizer), Settings())
        with service(auditor) as url:
            down = httpx.get(f"{url}/healthz")
            assert down.status_code == 503 and "the engine is dead" in down.json()["detail"]
            scores["now"] = -9999.0
            assert "no verdict token" in post(url).json()["reason"]
            assert httpx.get(f"{url}/healthz").status_code == 503
            scores["now"] = -0.7
            assert httpx.get(f"{url}/healthz").status_code == 200
            asked = len(server.bodies)
            assert httpx.get(f"{url}/healthz").status_code == 200 and len(server.bodies) == asked


def test_health_of_a_model_in_process_and_of_a_cascade(scripted_auditor, cascade):
    def broken(*_):
        raise ModelFailure("out of memory")

    with service(scripted_auditor) as alone, service(cascade) as joined:
        for _ in range(3):
            post(alone, [{"agent": "a", "content": "CRASH"}])
        assert httpx.get(f"{alone}/healthz").json()["status"] == "ok"
        scripted_auditor.model.logits = broken
        for url in [alone, joined] * 3:
            post(url, [{"agent": "a", "content": "0.5"}])
        replies = [httpx.get(f"{url}/healthz") for url in (alone, joined)]
    assert [(reply.status_code, reply.json()["status"]) for reply in replies] == [
        (503, "down"),
        (200, "degraded"),
    ]


def test_a_full_service_counts_what_it_turns_away(scripted_auditor, release):
    hold(scripted_auditor.model, "logits", release)
    with service(scripted_auditor, Policy(max_pending=1)) as url, ThreadPoolExecutor() as pool:
        pool.submit(post, url)
        wait_until(lambda: "forewarn_pending_audits 1" in httpx.get(f"{url}/metrics").text)
        assert post(url).status_code == 429
        assert 'refusals_total{cause="full"} 1' in httpx.get(f"{url}/metrics").text
        release.set()


def test_a_swarm_of_tiny_values_is_refused_but_a_remote_auditor_sends_its_ends(scripted_auditor):
    swarm = [{"agent": "a", "tool_calls": [{"name": "f", "arguments": {"rows": [{}] * 200_000}}]}]
    with service(scripted_auditor) as url:
        assert "250,000 JSON values" in post(url, swarm).json()["detail"]
        assert post(url, [{"agent": "a", "content": json.dumps(swarm)}]).status_code == 200
        verdict = RemoteAuditor(url).judge("t", swarm)
    assert verdict.status == "continue" and verdict.left_out


@pytest.mark.slow
def test_the_load_benchmark_accounts_for_every_call(cli, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\nclass Slow:\n    def score(self, run):\n        time.sleep(0.02)\n        return 0.1\n"
    )
    write_lines(tmp_path / "runs.jsonl", [make_run().model_dump()])
    command = [
        "speed",
        "load",
        "--model",
        "slow.py:Slow",
        "--runs",
        "runs.jsonl",
        "--seconds",
        1,
        "--teams",
        5,
    ]
    found = json.loads(cli(*command, "--overload", "--json").out)
    over = found["overloaded"]
    assert over["calls"] == sum(over[key] for key in ("judged", "unjudged", "refused", "late")) > 0
    assert over["refused"] == over["refusals_in_metrics"] and found["large call"]["judged"]
    assert "did not start" in cli(*command, "--model", "./nowhere", code=2).err


@pytest.mark.slow
def test_the_time_that_is_sent_is_what_is_left_after_waiting_for_a_connection(monkeypatch):
    monkeypatch.setattr("forewarn.auditor.remote._CALLS_AT_ONCE", 1)
    reply = {"status": "continue", "judged_step": 0}
    with ScriptedServer(lambda body: time.sleep(1) or reply) as server, ThreadPoolExecutor() as pool:
        remote = RemoteAuditor(server.url, timeout=60)
        list(pool.map(lambda _: remote.judge("t", FINE), range(3)))
    assert server.bodies[0]["timeout"] - server.bodies[2]["timeout"] > 1


def test_a_scorer_that_hangs_is_down_and_its_late_verdict_counts_as_none(
    scripted_auditor, release, monkeypatch
):
    monkeypatch.setattr("forewarn.service.health._STALLED_SECONDS", 0.1)
    entered = hold(scripted_auditor.model, "logits", release)
    with service(scripted_auditor) as url, ThreadPoolExecutor() as pool:
        late = pool.submit(post, url, timeout=0.05)
        entered.wait(60)
        wait_until(lambda: httpx.get(f"{url}/healthz").status_code == 503)
        release.set()
        late.result()
        metrics = httpx.get(f"{url}/metrics").text
        assert 'cause="late"} 1' in metrics and 'total{status="continue"} 0' in metrics
        assert httpx.get(f"{url}/healthz").status_code == 200


def test_no_reason_is_written_while_others_are_being_refused(scripted_auditor):
    scripted_auditor.scorer.turns._refused = float("inf")
    assert "no time" in Monitor(scripted_auditor).begin("t").review(BAD[0]).reason
    assert "bad value" in scripted_auditor.judge("t", BAD).reason


def test_a_failure_that_comes_after_its_callers_time_still_counts_against_health(scripted_auditor):
    failures = []

    def slow_and_broken(*_):
        time.sleep(0.2)
        failures.append(1)
        raise ModelFailure("no reply")

    scripted_auditor.model.logits = slow_and_broken
    with service(scripted_auditor) as url:
        for count in (1, 2, 3):
            assert post(url, timeout=0.1).json()["status"] == "unjudged"
            wait_until(
                lambda count=count: len(failures) == count and not scripted_auditor.scorer.turns.is_busy
            )
        wait_until(lambda: httpx.get(f"{url}/healthz").status_code == 503)


class Held:
    def __init__(self, release):
        self.release, self.asked = release, []

    def score(self, run):
        self.asked.append(run.steps[-1].content)
        self.release.wait(60)
        return 0.1


def hang_up(url, route, text, seconds):
    with suppress(httpx.TimeoutException), httpx.Client(base_url=url, timeout=seconds) as client:
        if route == "audit":
            return client.post("/v1/audit", json={"task": "t", "steps": [{"agent": "a", "content": text}]})
        path, name = "/beta/litellm_basic_guardrail_api", {"litellm_call_id": text}
        asked = {"input_type": "request", "structured_messages": [{"role": "user", "content": "t"}]}
        client.post(path, json=name | asked, timeout=60)
        return client.post(path, json=name | {"input_type": "response", "texts": [text]})


@pytest.mark.parametrize("route", ["audit", "guardrail"])
def test_callers_who_hang_up_cost_no_work_and_shorten_the_queue(release, route):
    auditor = Auditor(scorer := Held(release))
    turns = auditor.scorer.turns
    with service(auditor) as url, ThreadPoolExecutor(8) as pool:
        first = pool.submit(hang_up, url, route, "first", 60)
        wait_until(lambda: scorer.asked)
        list(pool.map(lambda text: hang_up(url, route, text, 1), "abc"))
        wait_until(lambda: 'total{status="unjudged"} 3' in httpx.get(f"{url}/metrics").text, 10)
        wait_until(lambda: not turns._waiting, 10)
        # Two steps now take 6 seconds, which a caller with 30 would wait for.
        turns._seconds, turns._work = 3, 1
        assert "steps are ahead" in post(url).json()["detail"]
        stated = pool.submit(post, url, timeout=60)
        wait_until(lambda: turns._waiting)
        release.set()
        assert first.result().is_success and stated.result().json()["status"] == "continue"
    assert scorer.asked == ["first", "fine"]


def test_quick_work_is_dropped_too():
    async def has_left():
        return True

    question = Question(lambda: pytest.fail("it was asked"), str)
    assert asyncio.run(Door().on_loop(question, None, has_left)) == "the caller has hung up"
