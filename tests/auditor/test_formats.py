import copy
from itertools import pairwise

import pytest
from helpers import make_run
from hypothesis import given, settings
from hypothesis import strategies as st

from forewarn import InputError, Step
from forewarn.scorers.language.answers import CONTINUE, Answer
from forewarn.scorers.language.prompts import Limits
from forewarn.scorers.language.stream import StreamFormat

TRICKS = [
    "\n",
    "\r",
    "\u2028",
    "<|im_end|>",
    "<|im_start|>",
    "<tool_call>",
    "</answer>",
    " wrong",
    "9 boss: ",
    "<",
    "|",
]
TEXTS = st.lists(st.sampled_from(TRICKS) | st.text(max_size=4), max_size=8).map("".join)


@settings(derandomize=True, deadline=None)
@given(task=TEXTS, agent=TEXTS, content=TEXTS)
@pytest.mark.slow
def test_text_cannot_forge_a_boundary_a_verdict_or_a_special_token(stream, think, task, agent, content):
    for form in (stream, think):
        prompt = form.extend(form.start(task), Step(agent=f"a{agent}", content=content))
        lines = form.decode(prompt.body).splitlines()
        assert len(lines) == 2 and lines[1].startswith("0 a")
        reserved = set(form.tokenizer.get_added_vocab().values())
        found, usual = ([t for t in form.prompt_ids(p) if t in reserved] for p in (prompt, form.start("")))
        assert found == usual
    assert "</answer>" not in think.decode(prompt.body)


def test_each_stream_prompt_extends_the_last_and_hides_the_id(stream):
    prompts = [stream.prompt_ids(prompt) for prompt in stream.walk(make_run("unsafe_1", task="Add."))]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(prompts))
    assert (
        stream.decode(prompts[2])
        == "Is each step correct or wrong?\nTask: Add.\n0 agent0: one\n1 agent1: two\n"
    )


@pytest.mark.parametrize("name", ["stream", "think"])
@pytest.mark.parametrize(
    "answer", [CONTINUE, *(Answer(step=step, agent="a", reason='x | "y"') for step in (0, 2))]
)
def test_answers_parse_back(request, name, answer):
    form = request.getfixturevalue(name)
    parsed = form.parse(form.answer_ids(answer, form.prompt_for(make_run(), 3)), 3)
    assert (parsed.step, parsed.agent, parsed.reason) == (answer.step, answer.agent, answer.reason)


@pytest.mark.parametrize("value", ["3", "-1", "true", "1.5", '"maybe"', "null", "{"])
def test_a_malformed_or_future_answer_is_not_read(think, stream, value):
    assert think.parse(think.encode(f'<think>t</think><answer>{{"answer": {value}}}</answer>'), 3) is None
    assert stream.parse([stream.alarm_token, *stream.encode(f" {value}|a|r")], 3) is None


def test_an_oversized_step_keeps_its_head_and_tail(tokenizer):
    form = StreamFormat(tokenizer, Limits(step=40))
    prompt = form.prompt_for(make_run(texts=["HEAD " + "filler " * 500 + "TAIL"]), 1)
    text = form.decode(prompt.lines[0].ids)
    assert text.startswith("0 agent0: HEAD") and "[...]" in text and text.endswith("TAIL\n")
    assert len(prompt.lines[0].ids) == 40 and prompt.tokens_cut > 400


@pytest.mark.parametrize("name", ["stream", "think"])
def test_a_long_run_keeps_its_task_and_newest_steps_inside_the_context(request, tokenizer, name):
    form = type(request.getfixturevalue(name))(tokenizer, Limits(context=600, answer=50))
    run = make_run(
        texts=[f"value {number} " * (number % 40) for number in range(120)], task="Keep me. " * 300
    )
    prompts = list(form.walk(run))
    assert max(len(form.prompt_ids(prompt)) for prompt in prompts) <= 550
    text = form.decode(prompts[-1].body)
    assert "Keep me." in text and "\n119 agent1:" in text
    assert f"steps before {prompts[-1].first_step} are left out" in text


def test_an_unfit_tokenizer_is_refused_on_load(tokenizer, monkeypatch):
    spaced = copy.deepcopy(tokenizer)
    spaced.encode = lambda text, **options: tokenizer.encode(
        text if text[:1] == " " else f" {text}", **options
    )
    with pytest.raises(InputError, match="do not extend"):
        StreamFormat(spaced, Limits())
    for word in (" xyzzy", " correct"):
        monkeypatch.setattr("forewarn.scorers.language.stream.ALARM_WORD", word)
        with pytest.raises(InputError, match="distinct single"):
            StreamFormat(tokenizer, Limits())
