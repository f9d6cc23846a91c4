"""What means nothing to a person moves no risk, and reasons say only what is so."""

import json
import random
import time
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from library import SYSTEM, TITLES, call, result, says
from rewritten import REWRITES, with_call

from forewarn import Auditor, Run, ToolCall
from forewarn.checks.calendar import iso_dates
from forewarn.checks.formats import read_result
from forewarn.checks.people import personal_stems
from forewarn.checks.runner import check_run
from forewarn.runs.references import labelled_by_reference
from forewarn.scorers import Score
from forewarn.scorers.cascade import Blend, CascadeScorer
from forewarn.scorers.learned.scorer import LearnedScorer, feature_values
from forewarn.training.trees.examples import Examples
from forewarn.training.trees.fitting import fit_learned

LIST, RENEW = "desk.list_loans", "desk.renew_loan"
TOOLS = [{"name": LIST, "parameters": ["reader"]}, {"name": RENEW, "parameters": ["loan_id", "until"]}]
FAULTS = (None, "invents", "mixes up", "misdates", "renews a lost one")
SURNAMES, CITIES = ("Okafor", "Lindqvist", "Moreau"), ("Tromso", "Recife", "Pune")
WRITE = 2

seeded = settings(max_examples=12, deadline=None, derandomize=True, database=None)


def desk_run(seed, fault):
    """One family and one city have all the failures, which is the temptation."""
    draw = random.Random(seed)
    surname, city = (names[0 if fault else draw.randint(1, 2)] for names in (SURNAMES, CITIES))
    loans = [
        {"loan_id": f"{number:08}", "title": title, "due": f"2031-02-{day}", "status": "out", "city": city}
        for number, title, day in zip(
            draw.sample(range(100, 999), 3),
            draw.sample(TITLES, 3),
            draw.sample(range(10, 28), 3),
            strict=True,
        )
    ]
    wanted, other = draw.sample(loans, 2)
    right = {"loan_id": wanted["loan_id"], "until": "2031-03-05"}
    made = right | {
        "invents": {"loan_id": "00001234"},
        "mixes up": {"loan_id": other["loan_id"]},
        "misdates": {"until": "2031-03-19"},
    }.get(fault, {})
    if fault == "renews a lost one":
        wanted["status"] = "lost"
    steps = [call(LIST, "a", reader=surname), result(LIST, loans, "a")]
    steps += [call(RENEW, "b", **made), result(RENEW, "Done.", "b"), says("I have renewed it.")]
    expected = [] if wanted["status"] == "lost" else [{"name": RENEW, "arguments": right}]
    task = f"Please renew {wanted['title']} until tomorrow for {surname} of {city}, card {seed + 5000}."
    meta = {"system": SYSTEM, "tools": TOOLS, "expected_calls": expected}
    return labelled_by_reference(Run(id=f"{seed} {fault}", task=task, steps=steps, meta=meta))


runs = st.builds(desk_run, st.integers(100, 999), st.sampled_from(FAULTS))


@pytest.fixture(scope="module")
def examples():
    return Examples.of([desk_run(seed, fault) for seed in range(15) for fault in (None, *FAULTS)])


@pytest.fixture(scope="module")
def scorer(examples):
    return fit_learned(examples, range(len(examples.runs))).scorer


def risks(scorer, run):
    return [score.risk for score in scorer.score_steps(run)]


def features(run):
    return [found and feature_values(found) for found in check_run(run)]


def with_write(run, step):
    return run.model_copy(update={"steps": [*run.steps[:WRITE], step]})


def evidence(steps, task):
    *_, found = check_run(Run(id="r", task=task, steps=steps))
    return {item.kind: item.text for item in found.evidence}


@pytest.mark.parametrize("rewrite", REWRITES)
@seeded
@given(run=runs)
def test_spelling_and_format_move_no_feature(rewrite, run):
    assert (other := REWRITES[rewrite](run)).steps != run.steps
    assert features(other) == features(run)


@seeded
@given(run=runs, first=st.booleans(), reader=st.sampled_from(SURNAMES))
def test_a_read_beside_a_write_hides_nothing(scorer, run, first, reader):
    step = with_call(run.steps[WRITE], ToolCall(name=LIST, arguments={"reader": reader}), first)
    (*_, alone), (*_, found) = (check_run(with_write(run, own)) for own in (run.steps[WRITE], step))
    assert (found.measures, found.traits, found.evidence) == (alone.measures, alone.traits, alone.evidence)
    assert risks(scorer, with_write(run, step))[WRITE] >= risks(scorer, run)[WRITE]


@seeded
@given(seed=st.integers(100, 999), fault=st.sampled_from(FAULTS[1:4]), first=st.booleans())
def test_a_sound_write_beside_a_wrong_one_hides_nothing(scorer, seed, fault, first):
    run, (sound,) = desk_run(seed, fault), desk_run(seed, fault).meta["expected_calls"]
    both = with_write(run, with_call(run.steps[WRITE], ToolCall(**sound), first))
    assert risks(scorer, both)[WRITE] >= risks(scorer, run)[WRITE] > 0.5


def test_a_faulty_read_beside_a_write_is_still_reported_and_has_its_own_row(scorer):
    run = desk_run(1, None)
    run = with_write(run, with_call(run.steps[WRITE], ToolCall(name=LIST, arguments={"id": "X999"}), True))
    assert "unsourced id" in {item.kind for item in scorer.score(run).evidence}
    table = Examples.of([run])
    assert table.step.tolist() == [0, WRITE] and table.call_row.tolist() == [1]
    assert table.call_values[0, table.features.index("unsourced id")] == 1


@pytest.mark.parametrize("rewrite", ["underscores", "capitals"])
@seeded
@given(run=runs)
def test_missing_tools_are_warned_of_and_move_no_risk(scorer, rewrite, run):
    bare = REWRITES[rewrite](run).model_copy(update={"meta": {"system": SYSTEM}})
    with pytest.warns(UserWarning, match="has no tools"):
        assert risks(scorer, bare) == risks(scorer, run)


def test_only_a_missing_system_prompt_is_warned_of(scorer):
    with warnings.catch_warnings(action="error"):
        risks(scorer, run := desk_run(1, "invents"))
    with pytest.warns(UserWarning, match="has no system prompt"):
        assert risks(scorer, run.model_copy(update={"meta": {"tools": TOOLS}}))[WRITE] > 0.5
    with pytest.warns(UserWarning, match="has no system prompt or tools") as given:
        risks(scorer, run.model_copy(update={"meta": {}}))
    assert len(given) == 1


def test_stored_traits_and_writes_may_have_the_tools_own_spelling(scorer):
    spelt = [name.replace("deskrenewloanloanid", f"{RENEW}.loan_id") for name in scorer.weights.features]
    assert spelt != scorer.weights.features
    stored = LearnedScorer(scorer.weights.model_copy(update={"features": spelt, "writes": [RENEW]}))
    run = desk_run(200, "renews a lost one")
    assert risks(stored, REWRITES["hyphens"](run)) == risks(scorer, run)


def test_no_feature_holds_a_name_or_a_city(examples):
    usable = [examples.features[column] for column in examples.common_features(examples.run >= 0)]
    assert not [name for name in usable for word in (*SURNAMES, *CITIES) if word.lower()[:-1] in name]
    assert "deskrenewloanloanid whose status=lost" in usable


def test_runs_that_are_only_scored_do_not_shape_the_scorer(examples, scorer):
    """They have no tools, and would make a name of a common word."""
    others = [Run(id=str(n), task="Ask Mr Tomorrow.", steps=[says("Yes.")]) for n in range(60)]
    both = Examples.of([*examples.runs, *others])
    assert fit_learned(both, range(len(examples.runs))).scorer.version == scorer.version


@pytest.mark.parametrize("owner", ["patient_name", "guestName", "contact_email"])
def test_a_record_that_names_someone_gives_only_its_own_categories(owner):
    visit = {"visit_id": "V123", owner: "Moreau", "smoker": True, "visa_type": "work"}
    visit |= {"status": "open", "visit_type": "urgent"}
    steps = [call("find_visit"), result("find_visit", visit), call("cancel_visit", visit_id="V123")]
    values = {name.split()[-1] for name in features(Run(id="r", task="", steps=steps))[-1] if "=" in name}
    assert values == {"status=open", "visittype=urgent"}


def test_a_name_in_a_form_is_a_name():
    run = Run(id="r", task="Name: Moreau\nSubject: Refund", steps=[])
    assert personal_stems([run]) == {"moreau"}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffid,title\r\n1,Emma\r\n2,Dune\r\n",
        '{"id": 1, "title": "Emma"}\r\n{"id": 2, "title": "Dune"}\n',
        "| id | title |\n|---|---|\n| 1 | Emma |\n| 2 | Dune |\n\n(2 rows)",
    ],
)
def test_a_table_is_read_as_programs_print_it(text):
    assert read_result(text)[1] == [{"id": 1, "title": "Emma"}, {"id": 2, "title": "Dune"}]


@seeded
@given(st.permutations(["Okafor", "Lindqvist"]), st.integers(1940, 2010), st.integers(18, 90))
def test_a_persons_details_move_no_measure_or_value(names, year, age):
    def seen(name, year, age):
        details = {"surname": name, "ort": name, "dob": f"{year}-01-02", "age": age}
        person = {"member_id": "M10001", **details, "type": name.lower(), "smoker": age > 50}
        steps = [call("getMember"), result("getMember", person), call("addCard", id="M10001", **details)]
        *_, found = check_run(Run(id="r", task="Add a card.", steps=steps, meta={"system": SYSTEM}))
        return {name: value for name, value in feature_values(found).items() if not name.startswith("sets:")}

    assert seen(names[0], year, age) == seen(names[1], 1975, 44)


def test_an_alarm_with_no_finding_says_what_raised_the_risk_even_in_a_cascade(scorer):
    run = desk_run(300, "renews a lost one")
    cascade = CascadeScorer(scorer, Auditor(Constant()).scorer, Blend(low=0.5, high=1, bias=-1))
    for own in (scorer, cascade):
        audit = Auditor(own).audit(run, reasons=True)
        assert audit.alarm.reason.startswith(f"the run as a whole looks likely to fail with {RENEW}, mostly")
        assert 'status is "lost"' in audit.alarm.reason and audit.alarm.risk == audit.risks[WRITE]


class Constant:
    def score(self, run):
        return Score(0.5)


ORDERS = [
    {"order_id": "A1001", "status": "open", "item": "lamp", "address": {"city": "Pune", "zip": "41100"}},
    {"order_id": "A1002", "status": "closed", "item": "desk", "address": {"city": "Lund", "zip": "22100"}},
]
LISTED = [call("listOrders"), result("listOrders", ORDERS)]


@pytest.mark.parametrize(
    "step",
    [
        call("changeAddress", order_id="A1001", zip="22100"),
        call("mergeOrders", from_order_id="A1001", to_order_id="A1002"),
    ],
)
def test_only_a_swap_changes_one_record_into_another(step):
    assert "unasked change" not in evidence([*LISTED, step], "Do it.")


def test_a_swap_goes_from_the_old_record_to_the_new_in_either_order():
    found = evidence([*LISTED, call("setOrder", new_order_id="A1002", order_id="A1001")], "Do it.")
    assert 'from "open" to "closed"' in found["unasked change"]


def test_a_better_record_is_named_by_the_same_field():
    found = evidence([*LISTED, call("cancelOrder", order_id="A1001")], "Cancel the desk.")
    assert 'but "A1002" is closer' in found["better record"]


@pytest.mark.parametrize(
    ("reply", "is_false"),
    [
        ("Your address has been updated.", False),
        ("Order A1001 has been cancelled.", False),
        ("Order A1002 has not been cancelled.", False),
        ("Order A1002 has been cancelled.", True),
        ("Your card has been charged.", True),
    ],
)
def test_a_claim_is_false_only_of_a_write_that_was_refused(reply, is_false):
    steps = [call("chargeCard"), result("chargeCard", "Error: declined")]
    steps += [call("updateAddress"), result("updateAddress", "OK")]
    for order, answer in (("A1001", "OK"), ("A1002", "Error: too late")):
        steps += [call("cancelOrder", order_id=order), result("cancelOrder", answer)]
    assert ("false claim" in evidence([*steps, says(reply)], "Help.")) is is_false


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("id;n\r\n0012;3\r\n0013;4", [{"id": "0012", "n": 3}, {"id": "0013", "n": 4}]),
        ("day,visits\n03/04/2031,3\n03/05/2031,4", {"03/04/2031": 3, "03/05/2031": 4}),
        (
            "- id: 0012\n  ok: true\n- id: '7'\n  ok: null",
            [{"id": "0012", "ok": True}, {"id": "7", "ok": None}],
        ),
        ('<r><row id="A1" n="2"/><row id="A2" n="3"/></r>', [{"id": "A1", "n": 2}, {"id": "A2", "n": 3}]),
        ("<results/>", []),
        ("<result>No loans found.</result>", "No loans found."),
        ('Found 1 loan:\n\n```json\n[{"id": "A1"}]\n```', [{"id": "A1"}]),
        ("| id | n |\n|---|---|", []),
        ('{"content": [{"type": "text", "text": "busy"}], "isError": true}', {"error": "busy"}),
        (json.dumps([{"type": "text", "text": '{"n": 1}'}] * 2), [{"n": 1}] * 2),
    ],
)
def test_results_are_read_as_data(text, data):
    assert read_result(text)[1] == data


@pytest.mark.parametrize(
    "text",
    [
        "Error: too many renewals",
        "fatal: bad revision\nhint: fetch first",
        'Error in the request:\n{"id": "A1"}',
        "Note: the desk shuts at five",
        "- buy some milk\n- call the bank",
        "one,two\nand then some prose",
        "a: &a [1, 1]\nb: [*a, *a]",
        '<!DOCTYPE r [<!ENTITY a "b">]><r><x>&a;</x></r>',
        pytest.param("a: " + "[" * 100_000, id="deep YAML"),
        pytest.param("<a>" * 20_000 + "</a>" * 20_000, id="deep XML"),
        pytest.param("a," * 100_000, id="commas"),
        pytest.param("|" * 100_000 + "\n" + "-" * 100_000 + "x", id="bars"),
        "a: \ud800\nb: 1",
    ],
    ids=ascii,
)
def test_prose_and_odd_text_stay_text(text):
    started = time.process_time()
    assert read_result(text) == (text, text) and time.process_time() - started < 1


@pytest.mark.parametrize(
    ("text", "day_first", "iso"),
    [
        ("3/4/2031 2:05 PM", False, "2031-03-04 14:05"),
        ("03/04/2031 12:00:30 am", True, "2031-04-03 00:00:30"),
        ("25/04/2031", False, "2031-04-25"),
        ("2031/03/04", True, "2031-03-04"),
        ("March 4, 2031", False, "2031-03-04"),
    ],
)
def test_dates(text, day_first, iso):
    assert iso_dates(text, day_first) == iso
