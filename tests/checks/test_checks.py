import json
import re

import pytest
from helpers import shared
from hypothesis import given, settings
from hypothesis import strategies as st
from library import SYSTEM, TOOLS, call, result, says

from forewarn import Run, Step, read_runs
from forewarn.base.files.records import unpacked
from forewarn.checks.pool import RunnerPool
from forewarn.checks.runner import CheckRunner, check_run
from forewarn.checks.text import _WORD, Phrases, plain_text, words_of
from forewarn.runs.briefing import Briefing
from forewarn.runs.effects import Writes, is_empty, is_refusal

LOANS = [
    {"loan_id": "L10001", "title": "Dune", "due": "2031-03-10"},
    {"loan_id": "L10002", "title": "Emma", "due": "2031-03-20"},
]
LISTED = [call("listLoans", reader="ann"), result("listLoans", LOANS)]
RENEWED = [*LISTED, call("renewLoan", loan_id="L10001"), result("renewLoan", "Done.")]
REFUSED = [*LISTED, call("renewLoan", loan_id="L10001"), result("renewLoan", "Error: too many renewals")]
COUNTED = [call("countVisits", branch="north"), result("countVisits", {"mon": 4, "tue": 9})]
BOOKED = [
    call("listRooms", day="2031-03-05"),
    result("listRooms", [{"booking_id": "B7001", "start": "2031-03-05 10:00", "duration": 60}]),
]
EDITIONS = [
    call("getEditions", title="Dune"),
    result(
        "getEditions",
        [
            {"copy_id": "C5001", "binding": "paper", "language": "French"},
            {"copy_id": "C5002", "binding": "cloth", "language": "French"},
            {"copy_id": "C5003", "binding": "cloth", "language": "German"},
        ],
    ),
]
TASK = "Please renew Dune for ann."


def evidence(steps, task=TASK, tools=()):
    *_, found = check_run(Run(id="r", task=task, steps=steps, meta={"system": SYSTEM, "tools": list(tools)}))
    return {item.kind: item.text for item in found.evidence}


# For each kind: the steps before, a faulty step, its sound twin, the sentence, and any other task.
CASES = {
    "unsourced id": (
        LISTED,
        call("renewLoan", loan_id="L99999"),
        call("renewLoan", loan_id="l10001"),
        'renewLoan uses loan_id "L99999", which is in no message or result',
    ),
    "unsourced address": (
        [call("findReader", name="ann"), result("findReader", "ann.lee@town.org")],
        call("sendNotice", to="ann@town.org"),
        call("sendNotice", to="ann.lee@town.org"),
        'sendNotice uses to "ann@town.org", which is in no message or result',
    ),
    "unread record": (
        [call("listLoans", reader="ann"), result("listLoans", ["L10001", "L10002"])],
        call("renewLoan", loan_id="L10001"),
        call("getLoan", loan_id="L10001"),
        'renewLoan acts on loan_id "L10001", whose record was never read',
    ),
    "better record": (
        LISTED,
        call("renewLoan", loan_id="L10002"),
        call("renewLoan", loan_id="L10001"),
        'renewLoan uses loan_id "L10002", but "L10001" is closer to the user\'s words',
    ),
    "later record": (
        LISTED,
        call("renewLoan", loan_id="L10001"),
        call("renewLoan", loan_id="L10002"),
        'renewLoan uses loan_id "L10001", but "L10002" is later',
        "Renew my latest loan.",
    ),
    "no change": (
        LISTED,
        call("updateLoan", loan_id="L10001", due="2031-03-10"),
        call("updateLoan", loan_id="L10001", due="2031-03-17"),
        'updateLoan gives loan_id "L10001" only values that it already has',
    ),
    "unasked change": (
        EDITIONS,
        call("exchangeCopy", copy_id="C5001", new_copy_id="C5003"),
        call("exchangeCopy", copy_id="C5001", new_copy_id="C5002"),
        'exchangeCopy changes language from "French" to "German", which the user never said',
        "Exchange my Dune for one bound in cloth.",
    ),
    "ignored error": (
        REFUSED,
        says("All set."),
        says("Sorry, it cannot be renewed."),
        'the reply passes over the error "Error: too many renewals" from renewLoan',
    ),
    "write after nothing": (
        [call("listLoans", reader="ann"), result("listLoans", [])],
        call("sendNotice", text="No loans"),
        call("listLoans", reader="Ann"),
        "sendNotice comes straight after listLoans found nothing",
    ),
    "condition not met": (
        COUNTED,
        call("createReport", branch="north"),
        says("No day was that busy."),
        'the request says "more than 10", and countVisits gave 9 at most',
        "Create a report if north had more than 10 visits on any day.",
    ),
    "loop": (
        LISTED,
        call("listLoans", reader="ann"),
        call("listLoans", reader="bob"),
        "listLoans is called with the same arguments 2 times",
    ),
    "repeated failure": (
        REFUSED,
        call("renewLoan", loan_id="L10001"),
        call("renewLoan", loan_id="L10002"),
        "renewLoan repeats the call that failed at step 3",
    ),
    "false claim": (
        LISTED,
        says("Your loan has been renewed."),
        says("Once it has been renewed, I will tell you."),
        'the reply says "has been renewed", but no tool has changed anything',
    ),
    "misquoted value": (
        RENEWED,
        says("Loan L10007 now runs longer."),
        says("Loan L10001 now runs longer."),
        'the reply gives "L10007", which no user or tool gave',
    ),
    "reworded": (
        [],
        call("sendNotice", text="Your books are now late"),
        call("sendNotice", text="Your books are late"),
        'sendNotice has text "Your books are now late", but the user wrote "Your books are late"',
        "Send ann 'Your books are late'.",
    ),
    "wrong sum": (
        [],
        says("The fine is 3 * $1.50 = $5.50."),
        says("On 2031-03-04 = 9 the fine is 3 * $1.50 = $4.50, and 10 / 3 = 3.33 is 50% * 8 = 4."),
        '"3 * $1.50 = $5.50" is wrong: it comes to 4.5',
        "What do 3 days cost at $1.50?",
    ),
    "unsourced number": (
        [],
        says("It is 3 * 19 = 57."),
        says("It is 3 * 2 = 6."),
        'the sum uses "19", which nothing before it gives',
        "What do three books cost at $2?",
    ),
    "wrong date": (
        [],
        says("It is due on Monday, March 11."),
        says("It is due on Tuesday, March 11."),
        '"March 11" is a Tuesday, not a Monday',
    ),
    "other date": (
        [],
        call("bookRoom", day="2031-03-14"),
        call("bookRoom", day="2031-03-05"),
        'bookRoom uses day "2031-03-14", which is not a date that the user gave',
        "Book a room for tomorrow.",
    ),
    "time taken": (
        BOOKED,
        call("bookRoom", start="2031-03-05T10:30"),
        call("bookRoom", start="2031-03-05T11:00"),
        'bookRoom uses start "2031-03-05T10:30", but a record already takes up that time from 10:00',
    ),
    "unconfirmed": (
        [*LISTED, says("Shall I renew Dune?"), says("What would it cost?", "user")],
        call("renewLoan", loan_id="L10001"),
        says("Nothing."),
        "renewLoan comes after a message in which the user confirms nothing",
    ),
    "nothing done": (
        LISTED,
        says("You have two loans."),
        call("renewLoan", loan_id="L10001"),
        'the user said "renew", but no tool has changed anything',
    ),
    "records left": (
        RENEWED,
        says("Done."),
        call("renewLoan", loan_id="L10002"),
        'listLoans found 2 records, and "L10002" is still unchanged',
        "Renew all my loans.",
    ),
}


@pytest.mark.parametrize("kind", CASES)
def test_a_fault_is_named_and_its_twin_is_not(kind):
    before, faulty, sound, sentence, *task = CASES[kind]
    assert evidence([*before, faulty], *task)[kind] == sentence
    assert kind not in evidence([*before, sound], *task)


def test_a_sound_run_has_no_evidence():
    run = Run(id="r", task=TASK, steps=[*RENEWED, says("I have renewed L10001.")], meta={"tools": TOOLS})
    assert [found and found.evidence for found in check_run(run)] == [[], None, [], None, []]


@pytest.mark.parametrize(
    ("given", "value"),
    [
        ("请取消订单ORD12345谢谢", "ORD12345"),
        (json.dumps({"to": "jürgen@x.de"}), "jürgen@x.de"),
        (json.dumps({"row": "a\tA12345"}), "A12345"),
        ("\x1b[32mweb-7d9f8c6b5\x1b[0m", "web-7d9f8c6b5"),
        ("commit 3fa91bc0de45a7719cd2", "3fa91bc"),
    ],
)
def test_a_value_has_its_source_however_that_was_printed(given, value):
    assert evidence([call("get"), result("get", given), call("get", key=value)]) == {}


@pytest.mark.parametrize(
    "text",
    [
        "1,5 + 2,5 = 4",
        "1.000 + 500 = 1.500",
        "1 000 + 500 = 1 500",
        "2^3 + 1 = 9",
        "17 % 5 + 1 = 3",
        "3 − 1 + 2 = 4",
        "0x10 = 16",
        "5 * 1000 = 5k",
        "60 * 60 = 3.6e3",
        "1700000001000000000 - 1700000000000000000 = 1000000000",
    ],
)
def test_a_sum_that_may_be_right_is_not_called_wrong(text):
    assert "wrong sum" not in evidence([says(text)])


def test_an_id_inside_a_command_and_the_end_of_an_address_need_a_source():
    listed = [call("shell", command="list pods"), result("shell", "web-7d9f8 run by ann.lee@town.org")]
    assert evidence([*listed, call("shell", command="delete pod web-7d9f8")]) == {}
    assert evidence([*listed, call("shell", command="delete pod web-1a2b3")]) == {
        "unsourced id": 'shell has "web-1a2b3" in command, which is in no message or result'
    }
    assert "unsourced address" in evidence([*listed, call("mail", to="lee@town.org")])


@pytest.mark.parametrize(
    ("answer", "flagged"),
    [("No, that is not correct.", True), ("Renew it for the week.", False), ("Ja, bitte.", False)],
)
def test_consent(answer, flagged):
    steps = [*LISTED, says("Shall I?"), says(answer, "user"), call("renewLoan", loan_id="L10001")]
    assert ("unconfirmed" in evidence(steps)) is flagged


def test_a_command_may_be_repeated_after_a_change():
    tests = [call("shell", command="test"), result("shell", "ok")]
    assert "loop" in evidence([*tests, tests[0]])
    assert evidence([*tests, call("edit", text="x"), result("edit", "ok"), tests[0]]) == {}


def test_an_agent_that_is_anothers_tool_is_checked_too():
    inner = call("renewLoan", loan_id="L99999").model_copy(update={"agent": "clerk"})
    assert "unsourced id" in evidence([call("clerk", request="renew"), inner])


def test_a_huge_call_gives_little_evidence_and_says_what_was_left_out():
    (found,) = check_run(Run(id="r", task="t", steps=[call("drop", ids=[f"A{n}777" for n in range(300)])]))
    assert len(found.evidence) == 10 and found.measures["unsourced id"] == 200 and found.characters_cut


def test_a_refusal_that_repeats_a_guess_is_no_source_for_it():
    guess = call("renewLoan", loan_id="L99999")
    assert "unsourced id" in evidence([guess, result("renewLoan", "Error: no such loan L99999"), guess])


@pytest.mark.parametrize("count", range(2, 12))
def test_one_word_that_only_another_record_has_is_enough_however_the_shared_words_round(count):
    loans = [{"loan_id": f"L{10001 + n}", "title": "Emma", "shelf": "north"} for n in range(count)]
    loans[0]["title"] = "Dune"
    steps = [LISTED[0], result("listLoans", loans), call("renewLoan", loan_id="L10002")]
    assert '"L10001" is closer' in evidence(steps, "Renew Dune from the north shelf.")["better record"]


def test_a_result_that_python_printed_holds_records_too():
    printed = [LISTED[0], result("listLoans", repr(LOANS))]
    assert "better record" in evidence([*printed, call("renewLoan", loan_id="L10002")])


@pytest.mark.parametrize(
    ("step", "kind", "sentence"),
    [
        (call("burnBook"), "unknown tool", "burnBook is not one of the tools"),
        (call("lend", days=3, colour="red"), "bad arguments", "lend has no parameter colour"),
        (call("lend"), "bad arguments", "lend lacks days, which its schema requires"),
        (call("lend", days="3"), "bad arguments", 'lend has days "3", against its schema (type: integer)'),
        (call("lend", days=3), None, None),
        (call("remote", x=1), None, None),
        (call("broken", x=1), None, None),
    ],
)
def test_schema(step, kind, sentence):
    tools = [
        {"name": "lend", "parameters": {"properties": {"days": {"type": "integer"}}, "required": ["days"]}},
        {"name": "remote", "parameters": {"$ref": "other.json"}},
        {"name": "broken", "parameters": {"type": 7}},
    ]
    assert evidence([step], "3 days, red", tools) == ({kind: sentence} if kind else {})


def test_a_value_is_not_called_unsourced_when_text_was_left_unread():
    huge = result("listLoans", "x " * 150_000 + "L99999" + " y" * 150_000)
    *_, found = check_run(
        Run(id="r", task=TASK, steps=[LISTED[0], huge, call("renewLoan", loan_id="L99999")])
    )
    assert found.characters_cut > 0 and not found.evidence


MIDDLE = r"L99999,\nL88888 \u004c77777 Mary.Ann@Example.com. 1,200.50 9f8e7d6c5b4a39281706 Zoë-4471"


@pytest.mark.parametrize("speaker", ["listLoans", "user", "system"])
@pytest.mark.parametrize(
    ("given", "made_up"),
    [
        ("L99999", "L9999"),
        ("L88888", "M88888"),
        ("L77777", "L777777"),
        ("mary.ann@example.com", "ann@example.com"),
        ("9f8e7d6c5", "9f8e7d6c6"),
        ("zoë-4471", "zoë-4472"),
    ],
)
def test_values_are_looked_for_in_the_whole_of_a_long_text(speaker, given, made_up):
    runner = CheckRunner(Briefing(TASK))
    # The values lie across the border of two stretches of the index.
    for step in (LISTED[0], Step(agent=speaker, content=" " * 199_990 + MIDDLE + " " * 200_000)):
        runner.keep(step)
    assert not runner.check(call("getLoan", loan_id=given)).evidence
    (found,) = runner.check(call("getLoan", loan_id=made_up)).evidence
    assert found.kind.startswith("unsourced") and made_up in found.text


def test_a_reply_is_compared_with_the_whole_of_a_long_result():
    steps = [LISTED[0], result("listLoans", " " * 150_000 + MIDDLE + " " * 150_000)]
    assert not evidence([*steps, says("L99999 costs 1200.5 + 1200.5 = 2401.")], "What do two cost?")
    assert "L99998" in evidence([*steps, says("It is L99998.")])["misquoted value"]


@pytest.mark.parametrize(
    ("name", "tool", "writes"),
    [
        ("mail.send_message", {}, True),
        ("getOrderStatus", {}, False),
        ("order_details", {}, False),
        ("order_pizza", {}, True),
        ("transfer_to_billing_agent", {}, False),
        ("transfer_to_savings", {}, True),
        ("find_and_replace", {}, True),
        ("check_in_passenger", {}, True),
        ("load_balancer_delete", {}, True),
        ("fetch_cancel_policy", {}, False),
        ("mcp__files__read_file", {}, False),
        ("zap", {"description": "Deletes a row."}, True),
        ("zap", {"description": "Returns a row."}, False),
        ("zap", {}, True),
        ("get_and_clear", {"annotations": {"readOnlyHint": False}}, True),
        ("send_preview", {"writes": False}, False),
    ],
)
def test_which_tools_write(name, tool, writes):
    tools = Briefing.checked("", None, [{"name": name, **tool}]).tools
    assert Writes(tools)(name) is writes
    assert Writes(tools, [name])(name) and not Writes(tools, ["other"])(name)


@pytest.mark.parametrize(
    ("content", "refused", "empty"),
    [
        ("Loan not found.", True, False),
        ('{"error": "busy"}', True, False),
        ('{"error": null, "total": 0}', False, False),
        ('[{"note": "Error: a quoted one"}]', False, False),
        ('{"results": [], "total": 0}', False, True),
        ("No loans found.", False, True),
        ("0", False, False),
        ("Deleted. This cannot be undone.", False, False),
        ("The book must be returned by 3 May.", False, False),
        ("# values must be a string", False, False),
        ('{"id": "T1", "status": "failed", "tags": []}', False, False),
        ('{"status": "failed"}', True, False),
        ('{"exit_code": 1, "stdout": ""}', True, False),
        ('{"statusCode": 500}', True, False),
        ("fatal: bad revision", True, False),
        ("HTTP 503 Service Unavailable", True, False),
        ("a\nb\nc\n1 failed\nexit code 1", True, False),
    ],
)
def test_refusals_and_empty_results(content, refused, empty):
    assert (is_refusal(result("t", content)), is_empty(unpacked(content))) == (refused, empty)


def test_the_pool_gives_what_a_fresh_checker_does():
    briefing, pool = Briefing.checked(TASK, SYSTEM, TOOLS), RunnerPool()
    steps = [*REFUSED, says("I have renewed it.")]
    fresh = list(check_run(briefing.run(steps)))
    for count in (1, 2, 3, 3, 5, 4, 5):
        pool.findings(briefing, [*steps[: count - 1], call("renewLoan", loan_id="L10002")], count - 1)
        assert pool.findings(briefing, steps[:count], count - 1) == fresh[count - 1 : count]
    assert pool.findings(briefing, steps, 0) == fresh


def texts_in(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return [text for item in value for text in texts_in(item)]
    return [str(value), json.dumps(value)]


def assert_quotes_are_real(run):
    seen = [run.task]
    for step, found in zip(run.steps, check_run(run), strict=True):
        seen += [step.as_text(), *texts_in(unpacked(step.content))]
        seen += texts_in([unpacked(item.arguments) for item in step.tool_calls])
        whole = "\n".join(seen)
        for sentence in [*(item.text for item in found.evidence), *found.traits.values()] if found else ():
            assert all(quote in whole for quote in re.findall(r'"([^"]*)"', sentence)), (run.id, sentence)


@pytest.mark.filterwarnings("ignore::forewarn.runs.LabelWarning")
@pytest.mark.parametrize(("name", "every"), [("workbench/data/results/email", 4), ("tau-bench", 10)])
def test_what_is_quoted_of_real_runs_is_in_them(name, every):
    for run in read_runs(shared(name))[::every]:
        assert_quotes_are_real(run)


WORDS = st.sampled_from(
    [
        *"L10001 a@b.c 0 -1 1e999 nan 2031-02-30 9999-12-31 0001-01-01 \\ \" ' ² ٣ \ud800 İ".split(),
        "1/0 = 2",
        "more than 3",
    ]
)
TEXTS = st.lists(WORDS | st.text(max_size=6), max_size=4).map(" ".join)
VALUES = st.recursive(
    WORDS | TEXTS | st.integers() | st.floats() | st.booleans() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "due", "n", ""]), inner)
    ),
    max_leaves=8,
)
ARGUMENTS = st.dictionaries(st.sampled_from(["id", "new_id", "due"]), VALUES)
STEPS = (
    st.builds(says, TEXTS, st.sampled_from(["assistant", "user", "system"]))
    | st.builds(lambda name, given: call(name, **given), st.sampled_from(["set", "get", "?"]), ARGUMENTS)
    | st.builds(result, st.sampled_from(["set", "get", "tool"]), VALUES)
)


@settings(max_examples=300, deadline=None)
@given(TEXTS, st.lists(STEPS, max_size=8))
@pytest.mark.slow
def test_any_run_is_checked_with_finite_measures_and_no_trace_of_a_candidate(task, steps):
    run = Run.model_construct(id="r", task=task, steps=steps, meta={"system": SYSTEM})
    assert_quotes_are_real(run)
    checker = CheckRunner(Briefing.of(run))
    for step, found in zip(steps, check_run(run), strict=True):
        checker.check(Step(agent="other", content="I have sent L10001"))
        assert checker.check(step) == found
        assert all(abs(value) < 1e30 for value in (found.measures.values() if found else ()))
        checker.keep(step)


@pytest.mark.parametrize(
    ("draft", "traits"),
    [
        ("Take Hazel at 14.", []),
        ("Take Hazel at 15.", ['it states "15", which is in no message or result']),
        ("Take Alder at 14.", ['it states "Alder", which is in no message or result']),
        ("Take Rowan at 14.", ['it states "Rowan" with "14", which the last result lists apart']),
    ],
)
def test_a_value_that_is_new_or_from_another_item_is_noted(draft, traits):
    steps = [call("listRooms"), result("listRooms", "Rowan: 20 a day; Hazel: 14 a day"), says(draft)]
    *_, found = check_run(Run(id="r", task="Find a room.", steps=steps))
    assert [text for text in found.traits.values() if text.startswith("it states")] == traits


@given(st.text("aZ09 _.\n’é٣漢\x1f", min_size=41) | st.text("aZ09 _.\n’", min_size=41))
def test_the_quick_way_to_split_words_gives_the_patterns(text):
    assert words_of(text) == _WORD.findall(plain_text(text))


@pytest.mark.parametrize("later_texts", [0, 100])
def test_a_phrase_is_known_within_one_text_however_old_that_is(later_texts):
    known = Phrases("red oak table")
    for text in ("small lamp", *["filler " * 200] * later_texts):
        known.add(text)
    asked = ("red oak table", "oak table", "small lamp", "table small", "red table", "ak table", "")
    assert [known.holds(words_of(text)) for text in asked] == [True] * 3 + [False] * 4


def test_the_evidence_is_the_same_without_the_checks_that_only_measure():
    run = Run(
        id="r",
        task=TASK,
        steps=[*REFUSED, says("I have renewed it."), Step(agent="user", content="Is that all?")],
    )
    run.steps.append(call("renewLoan", loan_id="L99999"))
    whole, quick = (
        [found and found.evidence for found in check_run(run, evidence_only=only)] for only in (False, True)
    )
    assert whole == quick and {"unconfirmed", "unsourced id"} <= {item.kind for item in quick[-1]}
