"""The pipeline, and a test for each failure that it guards against."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import yaml
from routers import Parts, RuleJudge, make_scene, part_of, png, router_config, says, text_of
from servers import ScriptedServer, chat_reply, serving

from forewarn import InputError
from forewarn.models.chat import ChatModel
from forewarn.router import TraceError, read_traces
from forewarn.router.judges import PromptedJudge
from forewarn.scorers.language.prompts import Limits
from forewarn.service.app import create_app

LOW = {"alpha": says("Low", 1), "beta": says("Low", 1)}
DOWN = (404, {"error": {"message": "gone"}})


def sent(server, part):
    return [text_of(body) for body in server.bodies if part_of(body) == part]


@pytest.mark.parametrize(
    ("seconds", "risk", "tier"), [(9, "Low", "small"), (3, "Medium", "medium"), (1, "High", "large")]
)
def test_the_risk_chooses_the_expert_who_gets_the_image_question_risk_and_boxes(routing, seconds, risk, tier):
    router, server = routing(alpha=says(risk, 1), beta=says(risk.lower(), "box 1"))
    trace = router.route(make_scene(seconds, risk="High"), {"text": "Brake?", "answer": "SECRET"})
    assert (trace.t_s, trace.r_hat_k, trace.e_k, trace.boxes) == (1, risk, tier, [1])
    assert (trace.answer, trace.flags, trace.review) == (f"zq-{tier} answers", [], False)
    assert (
        f"is {risk}. The boxes that show it: 1.\nAnswer this question briefly: Brake?"
        in sent(server, "answer")[0]
    )
    assert server.bodies[-1]["messages"][0]["content"][0]["image_url"]["url"].startswith("data:image/jpeg")
    assert not any("zq-" in text_of(body) or "SECRET" in text_of(body) for body in server.bodies)
    assert trace.costs["debate"].tokens == 26 and trace.costs["expert"].tokens == 13
    (stored,) = read_traces(router.traces.path)
    assert stored.model_dump() == trace.model_dump()
    assert Path(stored.scene.images[0].path).read_bytes() == png()
    assert router.route(stored.scene, "Again?", stored.outcome()).flags == []


def test_the_debaters_speak_at_once_and_then_hear_each_other(routing):
    both = threading.Barrier(2, timeout=20)
    router, server = routing(
        settings={"debate": {"min_rounds": 2}},
        alpha=lambda _: [both.wait(), says("High", 1, reason="close <image>")][1],
        beta=lambda _: [both.wait(), says("Medium", 1, reason="far")][1],
    )
    trace = router.route(make_scene(), "Brake?")
    first, second = sent(server, "beta")
    assert "colleague" not in first and "You: Medium, boxes [1]. far\nYour colleague: High" in second
    assert "boxes [2] yet" in second and "<image>" not in second
    assert (trace.t_s, trace.flags) == (2, ["early_stop"])


def test_generated_questions_cover_three_categories_and_share_one_debate(routing):
    router, server = routing()
    traces = list(router.route_all(make_scene()))
    assert [trace.question.category for trace in traces] == ["perception", "prediction", "planning"]
    assert traces[0].question.text == "Where is the van?"
    assert [trace.debate_reused for trace in traces] == [False, True, True]
    assert router.route(make_scene(id="other name"), "More?").costs["debate"].calls == 0
    assert len(sent(server, "alpha")) == 1


def test_a_statement_is_not_asked_as_a_question(routing):
    router, _ = routing(question=chat_reply("Answer: box 1."))
    *_, last = router.route_all(make_scene())
    assert (last.question.text, last.flags) == ("What should our car do?", ["stock_question"])
    assert router.route(make_scene(), last.question, last.outcome()).flags == []
    router, _ = routing(question=chat_reply("Answer: box 1."), answer=DOWN)
    unanswered = next(router.route_all(make_scene()))
    assert (unanswered.status, unanswered.flags) == ("failed", ["stock_question"])


def test_a_measured_hazard_that_nobody_cited_is_for_review(routing):
    router, _ = routing(alpha=says("Low", 2), beta=says("Low", 2))
    trace = router.route(make_scene(1), "Brake?")
    assert (trace.r_hat_k, trace.flags, trace.review) == ("Low", ["below_measurements"], True)
    assert router.route(make_scene(1), "Again?", trace.outcome()).flags == ["below_measurements"]
    assert router.route(make_scene(9), "Brake?").flags == []


@pytest.mark.parametrize(
    ("reply", "flag"),
    [
        (chat_reply("It looks fine."), "malformed_assessment"),
        (chat_reply(""), "malformed_assessment"),
        (chat_reply('{"risk": "Low", "boxes": [1', "length"), "malformed_assessment"),
        (says("Severe", 1), "malformed_assessment"),
        (says("Low", True), "malformed_assessment"),
        (DOWN, "missing_assessment"),
    ],
)
def test_one_debater_alone_cannot_lower_the_risk(routing, reply, flag):
    trace = routing(**LOW | {"beta": reply})[0].route(make_scene(9), "Brake?")
    assert (trace.t_s, trace.e_k, trace.review, len(trace.rounds)) == (None, "large", True, 4)
    assert {flag, "unresolved"} <= set(trace.flags)


def test_a_debate_that_failed_is_not_kept_for_the_next_request(routing):
    router, server = routing(alpha=DOWN, beta=DOWN)
    assert len(router.route(make_scene(), "Brake?").rounds) == 1
    server.answer = Parts()
    assert router.route(make_scene(), "Brake?").flags == []


def test_a_scenes_failed_debate_is_held_again_but_not_for_every_question(routing):
    router, server = routing(alpha=DOWN, beta=DOWN)
    reused = [trace.debate_reused for trace in router.route_all(make_scene(), list("abcde"))]
    assert reused == [False, False, False, True, True]
    traces = router.route_all(make_scene(), list("abc"))
    assert "unresolved" in next(traces).flags
    server.answer = Parts()
    assert [(trace.flags, trace.debate_reused) for trace in traces] == [([], False), ([], True)]


def test_a_fixed_question_is_asked_when_none_can_be_written(routing):
    trace = next(routing(question=DOWN)[0].route_all(make_scene()))
    assert (trace.status, trace.flags) == ("answered", ["stock_question"])


def test_boxes_that_do_not_exist_are_dropped(routing):
    trace = routing(alpha=says("High", 1, 7))[0].route(make_scene(), "Brake?")
    assert (trace.boxes, trace.rounds[0].alpha.dropped, trace.flags) == ([1], [7], ["unknown_box"])


def test_a_contradiction_gets_another_round_and_a_review(routing):
    trace = routing(alpha=says("Low", 1))[0].route(make_scene(9), "Brake?")
    assert (trace.t_s, trace.review, trace.rounds[0].ruling.overruled) == (2, True, True)
    assert "contradiction" in trace.flags


def test_the_judge_can_cite_only_what_the_debaters_cited(routing):
    trace = routing(RuleJudge(boxes=[2, 9]))[0].route(make_scene(), "Brake?")
    assert (trace.boxes, trace.rounds[0].ruling.dropped, trace.flags) == ([1], [2, 9], ["invented_evidence"])


def test_the_judge_cannot_stop_before_any_evidence_or_on_a_doubtful_low(routing):
    trace = routing(alpha=says("Low"), beta=says("Low"))[0].route(make_scene(), "Brake?")
    assert (trace.e_k, trace.rounds[-1].ruling.reason) == ("large", "no box has been cited")
    for chance, tier in ((0.9, "large"), (0.91, "small")):
        (judge := RuleJudge(low_chance=chance)).threshold = 0.9
        assert routing(judge, **LOW)[0].route(make_scene(9), "Brake?").e_k == tier


def test_a_debate_that_outgrows_the_judges_context_cannot_end_low(routing):
    ruling = chat_reply(json.dumps({"risk": "Low", "boxes": [1], "sufficient": True}))
    long = says("Low", 1, reason="word " * 40)
    with ScriptedServer(lambda _: ruling) as server:
        judge = PromptedJudge(ChatModel("judge", server.url), limits=Limits(context=560, step=64, answer=16))
        router, _ = routing(judge, {"debate": {"min_rounds": 4}}, alpha=long, beta=long)
        trace = router.route(make_scene(9), "Brake?")
    assert "left out" in text_of(server.bodies[-1]) and "left out" not in text_of(server.bodies[0])
    assert trace.e_k == "large" and "judge_context_cut" in trace.flags


@pytest.mark.parametrize(
    "reply", [DOWN, chat_reply("Low, I think."), (400, {"message": "over the context length"})]
)
def test_a_judge_that_fails_is_never_a_low_risk(routing, reply):
    with ScriptedServer(lambda _: reply) as server:
        trace = routing(PromptedJudge(ChatModel("judge", server.url)), **LOW)[0].route(
            make_scene(9), "Brake?"
        )
    assert (trace.e_k, trace.flags, trace.review) == ("large", ["judge_failed", "unresolved"], True)


def test_the_judge_cannot_tell_which_debater_said_what(routing):
    ruling = chat_reply(json.dumps({"risk": "High", "sufficient": True}))
    with ScriptedServer(lambda _: ruling) as server:
        for sides in (("alpha", "beta"), ("beta", "alpha")):
            replies = dict(zip(sides, (says("High", 1), says("Low", 2)), strict=True))
            routing(PromptedJudge(ChatModel("judge", server.url)), **replies)[0].route(make_scene(), "Brake?")
    first, second = map(text_of, server.bodies)
    assert first == second and "High, box 1 van 1.0 s" in first and "Low, box 2 tree aside" in first


def test_a_debate_ends_at_its_deadline(routing):
    done = threading.Event()
    router, _ = routing(
        settings={"debate": {"deadline": 0.3}}, beta=lambda _: [done.wait(60), says("Low", 1)][1]
    )
    trace = router.route(make_scene(9), "Brake?")
    done.set()
    assert (trace.e_k, trace.review, len(trace.rounds)) == ("large", True, 1) and "deadline" in trace.flags


@pytest.mark.parametrize(
    ("dead", "fall_down", "tier", "flags"),
    [
        ({"medium"}, False, "large", ["fell_back_up"]),
        ({"medium", "large"}, False, None, []),
        ({"medium", "large"}, True, "small", ["fell_back_down"]),
    ],
)
@pytest.mark.parametrize("death", [DOWN, chat_reply(" ")])
def test_a_dead_expert_falls_back_upward_and_only_if_asked_downward(
    routing, dead, fall_down, tier, flags, death
):
    def answer(body):
        return death if body["model"].removeprefix("zq-") in dead else chat_reply("Slow down.")

    router, _ = routing(settings={"fall_down": fall_down}, answer=answer)
    trace = router.route(make_scene(3), "Brake?")
    assert (trace.e_k, trace.flags, trace.review) == (tier, flags, tier != "large")
    assert {one.expert for one in trace.tries if one.error} == dead
    assert read_traces(router.traces.path)[0].status == ("answered" if tier else "failed")


@pytest.mark.parametrize(
    "damage",
    [{"risk": "Medium"}, {"boxes": [2]}, {"rounds": []}, {"sufficed_at": 9}, {"scene_key": "another"}],
)
def test_a_damaged_handoff_goes_to_the_largest_expert(routing, damage):
    router, scene = routing(**LOW)[0], make_scene(9)
    debate = router.debate(scene)
    assert router.route(scene, "Brake?", debate).e_k == "small"
    trace = router.route(scene, "Brake?", debate.model_copy(update=damage))
    assert (trace.e_k, trace.boxes, trace.flags, trace.review) == ("large", [], ["damaged_handoff"], True)


def test_requests_at_once_keep_their_own_boxes_and_share_a_scenes_debate(routing):
    def own_box(body):
        time.sleep(0.02)
        return says("High", int(text_of(body).partition("\nBox ")[2].partition(":")[0]))

    router, server = routing(alpha=own_box, beta=own_box)
    numbers = [*range(1, 9)] * 3
    with ThreadPoolExecutor(24) as pool:
        traces = list(pool.map(lambda number: router.route(make_scene(number=number), "Brake?"), numbers))
    assert [trace.boxes for trace in traces] == [[number] for number in numbers]
    assert len(sent(server, "alpha")) == 8 and len(read_traces(router.traces.path)) == 24
    assert not router.route(make_scene(colour="red"), "Brake?").debate_reused


def test_a_trace_that_cannot_be_written_is_the_callers_error(routing):
    router, _ = routing()
    router.traces.path.unlink()
    router.traces.path.mkdir()
    with pytest.raises(TraceError, match="cannot write traces") as raised:
        router.route(make_scene(), "Brake?")
    assert raised.value.trace.answer == "zq-large answers"


def test_every_request_that_fails_leaves_one_record(routing, monkeypatch):
    router, _ = routing(answer=DOWN)
    with pytest.raises(InputError, match="cannot read the image"):
        router.route(make_scene(images=[{"data": "bm90IGFuIGltYWdl"}]), "Brake?")
    with pytest.raises(InputError, match="question is empty"):
        router.route(make_scene(), " ")
    assert [trace.status for trace in router.route_all(make_scene())] == ["failed"] * 3

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(router.panel, "answer", interrupted)
    with pytest.raises(KeyboardInterrupt):
        router.route(make_scene(), "Brake?")
    stored = read_traces(router.traces.path)
    assert len(stored) == 6 and all(trace.error and trace.review for trace in stored)
    assert stored[-1].t_s == 1


def test_the_http_route(routing, tmp_path):
    router, server = routing()
    request = {"scene": make_scene().model_dump(), "question": "Brake?"}
    (tmp_path / "private.png").write_bytes(png())
    with serving(create_app(None, router=router)) as url, httpx.Client(base_url=url) as client:
        assert client.post("/v1/route", json=request).json()["e_k"] == "large"
        assert set(client.get("/openapi.json").json()["paths"]) == {"/v1/route", "/healthz", "/metrics"}
        assert client.get("/healthz").is_success and client.get("/metrics").is_success
        for images, cause in (
            ([{"path": str(tmp_path / "private.png")}], "reads no file"),
            ([{"data": "!"}], "base64"),
        ):
            refused = client.post("/v1/route", json=request | {"scene": {"images": images}})
            assert refused.status_code == 422 and cause in refused.json()["detail"]
        server.answer = Parts(answer=DOWN)
        assert client.post("/v1/route", json=request).status_code == 502
        router.traces.path = tmp_path
        assert client.post("/v1/route", json=request).status_code == 507


def test_the_command_routes_an_image_with_a_prompted_judge(cli, tmp_path):
    (tmp_path / "road.png").write_bytes(png())
    (tmp_path / "road.json").write_text('[{"corners": [5, 5, 50, 50]}]')
    ruling = chat_reply(json.dumps({"risk": "Medium", "boxes": [1], "sufficient": True}))
    with ScriptedServer(Parts(judge=ruling)) as server:
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump(router_config(server.url).model_dump()))
        command = ("route", "road.png", "--config", "mine.yaml", "-q", "Brake?")
        assert "Medium (after round 1), boxes [1], medium expert\n  zq-medium answers" in cli(*command).out
        assert "does not hold routing traces" in cli(*command, "--traces", "road.json", code=2).err
        server.answer = Parts(judge=ruling, answer=DOWN)
        assert "1 of 1 questions got no answer" in cli(*command, "--json", code=2).err
    assert len(read_traces(tmp_path / "runs/traces.jsonl")) == 2


@pytest.mark.parametrize(
    ("seconds", "debaters", "ruling", "cause"),
    [
        (1, LOW, {}, "a cited box, say High"),
        (9, {}, {}, "both debaters"),
        (9, LOW, {"boxes": [2]}, "no box that the judge named"),
    ],
)
def test_a_low_against_the_evidence_does_not_stand(routing, seconds, debaters, ruling, cause):
    router, server = routing(RuleJudge(risk="Low", **ruling), **debaters)
    (trace,) = router.route_all(make_scene(seconds), "Brake?")
    assert trace.e_k == "large" and cause in trace.rounds[-1].ruling.reason
    assert "is undecided. The boxes that were discussed: 1." in sent(server, "answer")[0]


def test_more_rounds_do_not_let_a_low_past_the_point_where_calibration_stopped(routing):
    class Wavering(RuleJudge):
        def rule(self, scene, rounds):
            return RuleJudge(risk="Low" if rounds[1:] else "High").rule(scene, rounds)

    router, _ = routing(Wavering(), {"debate": {"min_rounds": 2}}, **LOW)
    assert router.route(make_scene(9), "Brake?").e_k == "large"
