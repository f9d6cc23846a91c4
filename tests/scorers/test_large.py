"""A huge step costs no more than its ends."""

import json

import pytest

from forewarn import Step, ToolCall
from forewarn.checks.calls import Call
from forewarn.checks.pool import RunnerPool
from forewarn.runs.briefing import Briefing
from forewarn.runs.effects import Writes
from forewarn.scorers.language import prompts
from forewarn.scorers.language.prompts import Limits
from forewarn.scorers.language.stream import StreamFormat

TEXT = "Start here. " + "Row 17 has 3 apples.\n" * 60_000 + "End here."


@pytest.mark.parametrize(
    "step",
    [
        Step(agent="a", content=TEXT),
        Step(agent="a", thought=TEXT),
        Step(agent="a", tool_calls=[ToolCall(name="save", arguments={"text": TEXT})]),
        Step(agent="tool", content=TEXT),
        Step(agent="tool", content=json.dumps(["Start here.", *["a row"] * 200_000, "End here."])),
    ],
    ids=["message", "thought", "call", "result", "json"],
)
@pytest.mark.slow
def test_only_the_ends_are_tokenised(tokenizer, step):
    form, sizes = StreamFormat(tokenizer, Limits()), []
    encode = form.encode
    form.encode = lambda text: sizes.append(len(text)) or encode(text)
    prompt = form.extend(form.start(TEXT, TEXT), step)
    assert max(sizes) < 60_000
    assert all(end in form.decode(prompt.lines[0].ids) for end in ("Start here", "End here"))
    assert prompt.lines[0].tokens_cut == pytest.approx(len(encode(form.plain(step.as_text()))), rel=0.05)


@pytest.mark.slow
def test_the_prompt_is_the_one_that_the_whole_text_gives(tokenizer, monkeypatch):
    def ids():
        form = StreamFormat(tokenizer, Limits())
        return form.prompt_ids(form.extend(form.start("t"), Step(agent="a", content=TEXT)))

    short = ids()
    monkeypatch.setattr(prompts, "_END_CHARACTERS", len(TEXT))
    assert short == ids()


def test_a_call_with_many_values_counts_those_that_are_not_read():
    call = Call.of(ToolCall(name="f", arguments={"ids": ["abcdef"] * 100_000}), Writes())
    assert len(call.arguments) == 200 and call.characters_cut > 590_000


@pytest.mark.slow
def test_the_checks_remember_many_small_runs_and_few_large_ones():
    pool, small = RunnerPool(), [Step(agent="a", content="one"), Step(agent="a", content="two")]
    for number in range(300):
        pool.findings(Briefing(f"task {number}"), small, 1)
    assert len(pool._idle) == 300
    for number in range(30):
        pool.findings(Briefing(f"task {number}"), [Step(agent="a", content=" " * 10**6), *small], 2)
    assert 10 < len(pool._idle) < 30
