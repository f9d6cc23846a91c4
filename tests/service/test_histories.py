"""Reading only a request's new messages gives just what reading all of them would."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from forewarn.runs.keys import keys_after
from forewarn.service import histories
from forewarn.service.exchanges import cut_in, run_so_far
from forewarn.service.histories import Histories


def calling(key, name="find"):
    return {"role": "assistant", "tool_calls": [{"id": key, "function": {"name": name, "arguments": "{}"}}]}


def answer(key):
    return {"role": "tool", "tool_call_id": key, "content": "Found."}


LONG = "call_" + "7" * 20
USER, SAID = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}
USUAL = [
    [SAID, USER],
    [calling("a"), answer("a")],
    [calling(LONG, "send"), answer(LONG)],
    [
        {"type": "reasoning", "id": "r", "summary": [{"text": "Hm"}]},
        {"type": "function_call", "call_id": "b", "name": "list", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "b", "output": "None."},
    ],
    [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "get", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "Got."}]},
    ],
]
ODD = [
    USER,
    SAID,
    calling("a", "other"),
    calling(None),
    answer("a"),
    {"role": "function", "name": "find", "content": "Found."},
    USER | {"name": "Ann"},
    USER | {"name": "Bo"},
    SAID | {"name": "coder", "content": "```python\n1\n```"},
    SAID | {"name": "user_proxy"},
    {"role": "assistant", "content": "", "reasoning_content": "Hm"},
    {"role": "user", "name": "runner", "content": "exitcode: 0 (execution succeeded)\nCode output: 1"},
    {"role": "user", "content": "Observation: 3"},
    {"role": "system", "content": "Be brief.", "tools": [{"name": "late"}]},
    {"role": "system", "content": "Be kind."},
    {"type": "compaction", "encrypted_content": "x"},
    {"type": "novel"},
]
TURNS = st.one_of(st.sampled_from(USUAL), st.sampled_from(ODD).map(lambda message: [message]))


@settings(max_examples=300, deadline=None)
@given(st.booleans(), st.lists(st.tuples(TURNS, st.booleans()), max_size=8))
def test_any_conversation_is_read_as_if_it_were_read_whole(opens, turns):
    reader, messages = Histories("test"), [USER] * opens
    for turn, is_sent in [([], True), *turns, ([], True)]:
        messages = [*messages, *turn]
        if is_sent:
            whole, found = run_so_far(messages, {}, "test", Counter()), reader.read(messages, {}, 1)
            assert (found.run.task, found.run.steps) == (whole.task, whole.steps)
            assert all(found.run.meta.get(key) == whole.meta.get(key) for key in ("system", "tools"))
            assert (found.keys, found.cut) == (keys_after(whole.task, whole.steps), cut_in(messages, whole))


def test_only_the_new_messages_are_read_unless_an_old_one_or_the_prompt_has_changed(monkeypatch):
    sizes, reader, messages = [], Histories("test"), [USER]
    monkeypatch.setattr(histories, "run_so_far", lambda *all: sizes.append(len(all[0])) or run_so_far(*all))
    for turn in USUAL * 3:
        reader.read(messages := [*messages, *turn], {}, 1)
    assert max(sizes) == 4
    assert reader.read([USER | {"content": "Hey"}, *messages[1:]], {}, 1).run.task == "Hey"
    assert reader.read(messages, {"system": "New."}, 1).run.meta["system"] == "New."
