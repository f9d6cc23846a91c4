"""Replies as JSON of a given shape: reading them from any model, and making a local one keep to it."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, Field, create_model

from forewarn.models.interface import Session, end_tokens

Form = TypeVar("Form", bound=BaseModel)

# A server is told these lengths, but a longer reply is cut, not refused.
Title = Annotated[str, Field(json_schema_extra={"maxLength": 80}), AfterValidator(lambda text: text[:200])]
Sentence = Annotated[
    str, Field(json_schema_extra={"maxLength": 400}), AfterValidator(lambda text: text[:2000])
]

_OPENINGS_TRIED = 2000
# Models write LaTeX into JSON without doubling its backslashes.
_ESCAPE = re.compile(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?')


def choice_form(name: str, options: Sequence[str | int]) -> type[BaseModel]:
    fields: dict[str, Any] = {name: (Literal[tuple(options)], ...)}
    return create_model("Choice", **fields)


def json_objects(text: str) -> Iterator[tuple[dict[str, Any], bool]]:
    """From the end back, each JSON object in a model's prose, inner ones too, and if it ends the text."""
    text = _ESCAPE.sub(lambda found: found[0] if found[1] else "\\\\", text).rstrip()
    found, decoder = {}, json.JSONDecoder(strict=False)
    for brace in [*re.finditer(r"\{\s*[\"}]", text)][-_OPENINGS_TRIED:]:
        with suppress(ValueError, RecursionError):
            value, end = decoder.raw_decode(text, brace.start())
            found[end] = value
    return ((found[end], end == len(text)) for end in sorted(found, reverse=True))


def read_form(reply: str, form: type[Form]) -> Form | None:
    """The reply's last JSON object of this shape, since a model may quote an example before it answers."""
    for value, _ in json_objects(reply):
        with suppress(ValueError, RecursionError):
            return form.model_validate(value)
    return None


def _options(schema: dict[str, Any]) -> list[str]:
    """Every value that fits, as JSON, or none if they cannot be listed."""
    truths = [True, False] if schema.get("type") == "boolean" else []
    values = [schema["const"]] if "const" in schema else schema.get("enum", truths)
    return [json.dumps(value) for value in values]


def as_pattern(schema: dict[str, Any], named: dict[str, Any] | None = None) -> str:
    """A regular expression for the form on one line, which leaves a model no white space to run on in."""
    named = schema.get("$defs", {}) if named is None else named
    if "$ref" in schema:
        return as_pattern(named[schema["$ref"].rpartition("/")[2]], named)
    if options := _options(schema):
        return f"(?:{'|'.join(map(_literal, options))})"
    if schema["type"] == "object":
        fields = (
            f"{_literal(json.dumps(name))}: {as_pattern(field, named)}"
            for name, field in schema["properties"].items()
        )
        return rf"\{{{', '.join(fields)}\}}"
    if schema["type"] == "array":
        item, fewest = as_pattern(schema["items"], named), schema.get("minItems", 0)
        items = f"{item}(?:, {item}){{{max(fewest - 1, 0)},{schema['maxItems'] - 1}}}"
        return rf"\[{items}\]" if fewest else rf"\[(?:{items})?\]"
    return rf'"[^"\\\x00-\x1f]{{0,{schema.get("maxLength", "")}}}"'


def _literal(text: str) -> str:
    return re.escape(text).replace("\\ ", " ")


class FormFiller:
    """Writes the JSON's skeleton itself and leaves only the values to the model, which may be very small.

    Under a grammar library, such a model runs out of tokens inside a string and the form never closes.
    """

    def __init__(self, session: Session, tokenizer: Any, prompt: Sequence[int], max_tokens: int) -> None:
        self._session, self._tokenizer, self._prompt = session, tokenizer, list(prompt)
        self._max_tokens, self._text = max_tokens, ""

    def fill(self, schema: dict[str, Any]) -> str:
        self._write(schema, schema.get("$defs", {}))
        return self._text

    def _write(self, schema: dict[str, Any], named: dict[str, Any]) -> None:
        if "$ref" in schema:
            self._write(named[schema["$ref"].rpartition("/")[2]], named)
        elif options := _options(schema):
            self._text += self._likeliest(options)
        elif schema["type"] == "object":
            for number, (name, field) in enumerate(schema["properties"].items()):
                self._text += f"{', ' if number else '{'}{json.dumps(name)}: "
                self._write(field, named)
            self._text += "}"
        elif schema["type"] == "array":
            self._text += "["
            openings = _options(schema["items"]) or ['"' if schema["items"].get("type") == "string" else '{"']
            for number in range(schema["maxItems"]):
                may_end = number >= schema.get("minItems", 0)
                if may_end and self._likeliest([*([", "] if number else openings), "]"]) == "]":
                    break
                self._text += ", " * bool(number)
                self._write(schema["items"], named)
            self._text += "]"
        else:
            self._string(schema.get("maxLength", 4 * self._max_tokens))

    def _string(self, limit: int) -> None:
        def done(answer: list[int]) -> bool:
            text = self._tokenizer.decode(answer)
            return (
                answer[-1] in end_tokens(self._tokenizer) or '"' in text or "\n" in text or len(text) >= limit
            )

        answer = self._session.generate(self._ids('"'), min(self._max_tokens, limit), done)
        text = self._tokenizer.decode(answer, skip_special_tokens=True).partition('"')[0].partition("\n")[0]
        self._text += json.dumps(text.strip()[:limit], ensure_ascii=False)

    def _likeliest(self, options: list[str]) -> str:
        """Token by token, among the options that still fit."""
        spelt = {option: [*self._ids(option), self._tokenizer.eos_token_id] for option in options}
        while len(spelt) > 1:
            place, column = next(
                (place, column)
                for place, column in enumerate(zip(*spelt.values(), strict=False))
                if len(set(column)) > 1
            )
            (scores,) = self._session.logits(next(iter(spelt.values()))[:place], [place - 1], column)
            best = column[scores.index(max(scores))]
            spelt = {option: ids for option, ids in spelt.items() if ids[place] == best}
        return next(iter(spelt))

    def _ids(self, more: str) -> list[int]:
        return self._prompt + self._tokenizer.encode(self._text + more, add_special_tokens=False)
