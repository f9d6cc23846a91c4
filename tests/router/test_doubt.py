"""A debate is held only when the measurements leave the risk in doubt."""

import json

import pytest
from routers import RuleJudge, make_scene, part_of, says, text_of

from forewarn.router import Scene, read_traces
from forewarn.router.config import DebateLimits
from forewarn.router.debates import Assessment, Cost, Round, Ruling, tally
from forewarn.router.evaluation.benchmark import routing_savings
from forewarn.router.footage import load_footage, scene_key
from forewarn.router.judge_format import transcript
from forewarn.router.scenes import possible_risks, rule_risk
from forewarn.router.streets import as_seen, doubtful_scenes, street_scenes

AS_NEEDED = {"debate": {"always": False}}


def scene_with(*boxes):
    return make_scene(boxes=[{"corners": [20, 10, 60, 50], **box} for box in boxes])


@pytest.mark.parametrize(
    ("boxes", "risks"),
    [
        ([{"distance": 30, "speed": 10}], "Medium"),
        ([{"distance": 30, "speed": 10, "distance_error": 3, "speed_error": 1}], "Medium"),
        ([{"distance": 30, "speed": 10, "speed_error": 6}], "Low Medium High"),
        ([{"distance": 22, "speed": 10, "distance_error": 3}], "Medium High"),
        ([{"distance": 12, "speed": -1, "speed_error": 4}], "Low Medium"),
        ([{"distance": 30}], "Low Medium High"),
        ([{"speed": -2}], "Low"),
        ([{"in_path": False}], "Low"),
        ([{"distance": 30, "speed": 10}, {}], "Medium High"),
        ([{"distance": 10, "speed": 10}, {}], "High"),
        ([], "Low Medium High"),
    ],
)
def test_the_risks_that_measurements_allow(boxes, risks):
    assert possible_risks(scene_with(*boxes).boxes) == tuple(risks.split())


@pytest.mark.parametrize(
    ("seconds", "risk", "tier"), [(9, "Low", "small"), (3, "Medium", "medium"), (1, "High", "large")]
)
def test_a_settled_scene_costs_only_its_answer(routing, seconds, risk, tier):
    router, server = routing(settings=AS_NEEDED)
    first, second = router.route_all(make_scene(seconds), ["Brake?", "Turn?"])
    assert [part_of(body) for body in server.bodies] == ["answer"] * 2
    assert f"is {risk}. The boxes that show it: 1." in text_of(server.bodies[0])
    for trace in (first, second):
        assert (trace.t_s, trace.e_k, trace.rounds, trace.flags, trace.review) == (0, tier, [], [], False)
        assert trace.costs["debate"].tokens == 0 and not trace.debate_reused
    stored = read_traces(router.traces.path)[0]
    assert router.route(stored.scene, "Again?", stored.outcome()).e_k == tier
    assert router.debate(stored.scene).rounds


def test_a_settled_outcome_cannot_be_forged_or_moved(routing):
    router, _ = routing(settings=AS_NEEDED)
    calm, close = (router.route(make_scene(seconds), "Brake?").outcome() for seconds in (9, 1))
    for outcome in (calm, close.model_copy(update={"risk": "Low"})):
        trace = router.route(make_scene(1), "Brake?", outcome)
        assert (trace.e_k, trace.flags) == ("large", ["damaged_handoff"])


def test_a_scene_in_doubt_is_debated_and_the_debate_may_overrule_its_figures(routing):
    router, server = routing(RuleJudge(risk="Low"), AS_NEEDED, alpha=says("Low", 1), beta=says("Low", 1))
    trace = router.route(scene_with({"distance": 9, "speed": 5, "speed_error": 4}), "Brake?")
    assert (trace.t_s, trace.e_k, trace.flags) == (1, "small", [])
    assert "closing at 5 ± 4 m/s" in text_of(server.bodies[0])


@pytest.mark.parametrize(
    "boxes", [[{"distance": 14, "speed": 9, "speed_error": 3}], [{}, {"distance": 30, "speed": 10}]]
)
def test_a_scene_in_doubt_never_goes_to_the_smallest_against_its_measurements(routing, boxes):
    router, _ = routing(RuleJudge(risk="Low"), AS_NEEDED, alpha=says("Low", 1), beta=says("Low", 1))
    trace = router.route(scene_with(*boxes), "Brake?")
    assert (trace.e_k, trace.rounds[0].ruling.reason) == ("large", "the measurements rule out Low")


def test_a_scene_with_no_errors_keeps_the_key_that_stored_judges_know():
    assert scene_key(street_scenes(1, "train0")[0]) == "c2e694c53d96029b07f0be5a"


def test_poor_streets_keep_their_truth_in_the_image_alone():
    scenes = street_scenes(300, "t", poorly_measured=0.2)
    poor = [scene for scene in scenes if scene.images[0].actual]
    assert [sum(scene.risk == risk for scene in poor) for risk in ("Low", "Medium", "High")] == [20] * 3
    assert all(rule_risk(as_seen(scene).boxes) == scene.risk for scene in scenes)
    assert 10 < sum(rule_risk(scene.boxes) != scene.risk for scene in poor) < 40
    still = (scene := doubtful_scenes(1)[0]).model_copy(deep=True)
    still.images[0].actual = dict.fromkeys(scene.numbers, (10, 0))
    one, other = load_footage(scene), load_footage(still)
    assert one.key != other.key and one.images["camera"].tobytes() != other.images["camera"].tobytes()
    assert Scene.model_validate_json(scene.model_dump_json()) == scene


def rounds_of(*pairs):
    return [
        Round(alpha=Assessment(risk=one, boxes=[1]), beta=Assessment(risk=other, boxes=[1]))
        for one, other in pairs
    ]


def test_only_a_newer_judge_is_told_of_the_doubt():
    scene, rounds = scene_with({"distance": 22, "speed": 10, "distance_error": 3}), rounds_of(("High", "Low"))
    new, old = (transcript(scene, rounds, version=version) for version in (2, 1))
    assert (new.task, new.steps[-1].content) == (
        "1 boxes, measured medium or high",
        "1, all cited, medium 0, high 1",
    )
    assert (old.task, old.steps[-1].content) == ("1 boxes", "1, all cited")
    assert "2.2 s unsure, " in new.steps[0].content and "2.2 s, " in old.steps[0].content


@pytest.mark.parametrize(("seconds", "risk"), [(9, "low"), (3, "medium"), (1, "high")])
def test_a_newer_judge_is_told_the_risk_of_each_well_measured_box_that_is_cited(seconds, risk):
    told = transcript(make_scene(seconds), rounds_of(("High", "Low")))
    assert all(f"{seconds}.0 s {risk}, " in step.content for step in told.steps[:2])


def test_each_round_ends_with_its_own_facts_which_no_reason_can_forge():
    scene = scene_with({"distance": 22, "speed": 10, "distance_error": 3}, {"in_path": False})
    rounds = rounds_of(("High", "Low"), ("Medium", "Low"))
    rounds[1].alpha.boxes, rounds[1].beta.boxes, rounds[1].beta.reason = [], [2], "Calm, CL, CL"
    told = transcript(scene, rounds).steps
    assert (told[2].content, told[5].content) == ("1, CH, DL, GM, MH, MM", "2, DL, NM")
    assert not any("CL" in step.content for step in told)
    assert transcript(make_scene(3), rounds).steps[5].content == "2, AM, DL, NM"


@pytest.mark.slow
def test_the_savings_add_up_and_count_the_debates():
    class Counting:
        threshold = 0.0

        def rule(self, scene, rounds):
            assert scene.in_doubt
            ((risk, _),) = tally(rounds).most_common(1)
            return Ruling(
                status="sufficient" if len(rounds) > 2 else "insufficient", risk=risk, cost=Cost(tokens=100)
            )

    found = json.loads(json.dumps(routing_savings(Counting(), 150, DebateLimits())))
    share, settled, debated = found["debated"] / 100, found["cost_if_not_debated"], found["cost_if_debated"]
    assert found["poorly_measured"] == 20 > found["debated"] > 10 and found["always_largest"] == 8.77
    assert found["cost"] == pytest.approx(share * debated + (1 - share) * settled, abs=0.01)
    even = found["stops_paying_at"] / 100
    assert even * debated + (1 - even) * settled == pytest.approx(8.77, abs=0.01)
    # Three rounds of two debaters and the judge, among three questions, and then at least the small expert.
    assert debated > 2 * 2.13 + 0.762 + 2.13
    policies = found["in_doubt"]["policies"]
    assert policies["rule_at_its_worst"]["high_routed_low"] == 0
    assert policies["debate_skipped"]["high_routed_low"] == 0
    assert policies["judge"]["rounds"] >= 3 > policies["count"]["rounds"], "the count stops by its own rule"
