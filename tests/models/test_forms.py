import json
import re

import pytest
from servers import ScriptedServer, chat_reply

from forewarn.models.chat import ChatModel
from forewarn.models.forms import FormFiller, as_pattern, choice_form, read_form
from forewarn.router.debates import reply_schema


class Characters:
    eos_token_id = 0

    def encode(self, text, **_):
        return [ord(character) for character in text]

    def decode(self, ids, **_):
        return "".join(map(chr, ids))


class Prefers:
    def __init__(self, characters):
        self.liked = Characters().encode(characters)

    def logits(self, ids, positions, tokens):
        return [[float(token in self.liked) for token in tokens]]

    def generate(self, ids, max_tokens, done):
        return Characters().encode('x"')


@pytest.mark.parametrize(
    ("items", "item"),
    [
        ({"type": "integer", "enum": [1, 2]}, 2),
        ({"type": "string"}, "x"),
        ({"type": "object", "properties": {"name": {"type": "string"}}}, {"name": "x"}),
    ],
)
def test_a_model_in_process_chooses_a_lists_length_within_its_bounds(items, item):
    def filled(liked, **bounds):
        schema = {"type": "array", "items": items, "maxItems": 3, **bounds}
        return json.loads(FormFiller(Prefers(liked), Characters(), [1], 8).fill(schema))

    assert filled("]") == []
    assert len(filled("]", minItems=2)) == 2
    assert filled('2,"{') == [item] * 3


@pytest.mark.parametrize(
    ("reply", "choice"),
    [
        ('For example {"pick": "a"}. I say {"pick": "b"}.', "b"),
        ('{"result": {"pick": "a"}} and then {"other": 1}', "a"),
        ('{"pick": "a", "also": {"pick": "b"}}', "a"),
        ('{"why": "\\sqrt{2}", "pick": "b"}', "b"),
        ("{ " * 3000 + '{"pick": "a"}', "a"),
        ('{"pick": "c"} {"pick": ', None),
    ],
    ids=range(6),
)
def test_the_last_object_that_fits_is_the_answer(reply, choice):
    found = read_form(reply, choice_form("pick", ["a", "b"]))
    assert (found and found.pick) == choice


SCHEMA = reply_schema({1, 12}, reason={"type": "string", "maxLength": 5})
TIDY = '{"risk": "Low", "boxes": [12, 1], "reason": "far"}'
BLANKS = chat_reply('{"risk": "Low",' + "\n " * 40, "length")


def test_a_forms_pattern_allows_no_stray_white_space():
    pattern = re.compile(as_pattern(SCHEMA))
    assert pattern.fullmatch(TIDY) and pattern.fullmatch(TIDY.replace("12, 1", ""))
    for old, new in (
        (": [", ":  ["),
        ("12", "2"),
        ("far", "farther"),
        ("far", 'a"b'),
        ("12, 1", "1, 1, 1, 1, 1"),
    ):
        assert not pattern.fullmatch(TIDY.replace(old, new))


def test_a_reply_that_runs_on_in_white_space_is_asked_for_again_by_a_pattern():
    with ScriptedServer(lambda body: chat_reply(TIDY) if "structured_outputs" in body else BLANKS) as server:
        model = ChatModel("m", server.url)
        first, second = (model.reply(prompt, 50, None, SCHEMA) for prompt in "ab")
    assert first.text == second.text == TIDY and (first.usage.calls, second.usage.calls) == (2, 1)
    assert ["response_format" in body for body in server.bodies] == [True, False, False]


@pytest.mark.parametrize(
    "unknown", [(400, {"error": {"message": "unknown field"}}), chat_reply("It is low.")]
)
def test_a_server_that_knows_no_pattern_is_offered_one_only_once(unknown):
    with ScriptedServer(lambda body: unknown if "structured_outputs" in body else BLANKS) as server:
        model = ChatModel("m", server.url)
        model.reply("a", 50, None, SCHEMA)
        server.bodies.clear()
        assert model.reply("b", 50, None, SCHEMA).cut
    assert ["response_format" in body for body in server.bodies] == [True]
