"""Ways to rewrite a run that change nothing for a person who reads it."""

import csv
import io
import json
import re
from xml.etree import ElementTree

import yaml

from forewarn import Run
from forewarn.base.files.records import unpacked
from forewarn.runs.briefing import Briefing


def _rows(data):
    if isinstance(data, dict):
        is_series = len(data) > 1 and all(isinstance(value, int | float) for value in data.values())
        return [["key", "value"], *data.items()] if is_series else [list(data), list(data.values())]
    if all(isinstance(item, dict) for item in data):
        return [list(data[0]), *(item.values() for item in data)]
    return [["value"], *([item] for item in data)]


def _csv(data):
    csv.writer(text := io.StringIO()).writerows(_rows(data) if data else [])
    return text.getvalue()


def _markdown(data):
    if not data:
        return ""
    names, *rows = _rows(data)
    cells = (
        [str(cell).replace("|", r"\|").replace("\n", "<br>") for cell in row]
        for row in [names, ["---"] * len(names), *rows]
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _element(name, data):
    is_tag = re.fullmatch(r"[A-Za-z_]\w*", name)
    element = ElementTree.Element(name) if is_tag else ElementTree.Element("entry", key=name)
    if isinstance(data, dict):
        element.extend(_element(*pair) for pair in data.items())
    elif isinstance(data, list):
        element.extend(_element("item", item) for item in data)
    else:
        element.text = "" if data is None else str(data)
    return element


def _block(text):
    return [{"type": "text", "text": text}]


def _results(write, prose=lambda text: text):
    def rewrite(run):
        def shown(text):
            return prose(text) if isinstance(data := unpacked(text), str) else write(data)

        steps = [
            step.model_copy(update={"content": shown(step.content)}) if step.tool_call_id else step
            for step in run.steps
        ]
        return run.model_copy(update={"steps": steps})

    return rewrite


def _everywhere(change):
    return lambda run: Run.model_validate_json(change(run.model_dump_json(), run))


def _spelling(respell):
    def change(text, run):
        names = {tool["function"]["name"] for tool in Briefing.of(run).tools}
        names |= {call.name for step in run.steps for call in step.tool_calls if "." in call.name}
        pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return re.sub(pattern, lambda found: respell(found[0]), text)

    return _everywhere(change)


def _words(name):
    return re.findall("[A-Za-z][a-z]*", name)


def _integer_ids(run):
    def changed(value, name=""):
        if isinstance(value, dict):
            return {key: changed(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [changed(item, name) for item in value]
        if not isinstance(value, str):
            return value
        if not isinstance(data := unpacked(value), str):
            return json.dumps(changed(data))
        is_id = name.endswith("_id") and name != "tool_call_id" and value.isdigit()
        return int(value) if is_id else re.sub(r"(?<![\w.])0{3,7}(\d+)\b", r"\1", value)

    return Run.model_validate(changed(run.model_dump()))


def _dates(form):
    return _everywhere(lambda text, run: re.sub(r"(?<!\d)(\d{4})-(\d\d)-(\d\d)", form, text))


REWRITES = {
    "underscores": _spelling(lambda name: "_".join(_words(name)).lower()),
    "hyphens": _spelling(lambda name: "-".join(_words(name)).lower()),
    "MCP's names": _spelling(lambda name: "mcp__" + name.replace(".", "__")),
    "capitals": _spelling(lambda name: "".join(map(str.title, _words(name)))),
    "upper case": _spelling(lambda name: "_".join(_words(name)).upper()),
    "CSV": _results(_csv),
    "Markdown": _results(_markdown),
    "YAML": _results(lambda data: yaml.safe_dump(data, sort_keys=False)),
    "XML": _results(lambda data: ElementTree.tostring(_element("result", data), "unicode")),
    "fenced JSON": _results(lambda data: f"```json\n{json.dumps(data, indent=2)}\n```"),
    "MCP's blocks": _results(
        lambda data: json.dumps(_block(json.dumps(data))), lambda text: json.dumps({"content": _block(text)})
    ),
    "integer ids": _integer_ids,
    "US dates": _dates(r"\2/\3/\1"),
}


def with_call(step, call, first):
    calls = [call, *step.tool_calls] if first else [*step.tool_calls, call]
    return step.model_copy(update={"tool_calls": calls})
