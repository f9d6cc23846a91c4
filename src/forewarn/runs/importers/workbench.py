"""WorkBench's results: CSV files of Python reprs, joined to the answers beside them."""

import ast
import gzip
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from forewarn.base.errors import InputError
from forewarn.base.files.records import Located, read_records
from forewarn.base.files.sheets import read_sheet
from forewarn.base.files.storage import located
from forewarn.base.files.text import read_text
from forewarn.runs.briefing import Briefing
from forewarn.runs.importers.origin import Origin
from forewarn.runs.parts import as_json
from forewarn.runs.references import EXPECTED, WRONG_WRITE, labelled_by_reference
from forewarn.runs.schema import Run, Step, ToolCall, text_key

TOOLS_FILE = "tools.json"
_ANSWERS = Path("data/processed/queries_and_answers")
_CSV = re.compile(r".*\.csv(\.gz)?", re.IGNORECASE)
_WRITES = re.compile(r"\.(create|add|update|delete|send|forward|reply)_")
_ACTION = re.compile(r"Action:|```|\{\s*\"action\"")


def is_results(path: Path) -> bool:
    if not (_CSV.fullmatch(path.name) and path.is_file()):
        return False
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            return b"fullresponse" in re.sub(rb"[^a-z]", b"", file.read(300).lower())
    except (OSError, EOFError) as error:
        raise InputError(f"{path}: cannot be read ({error}); copy it again") from None


def records(path: Path) -> Iterator[Located]:
    # The answers may have changed since another command in this process read them.
    _benchmark.cache_clear()
    _place.cache_clear()
    yield from read_sheet(path)[1]


def convert(record: dict[str, Any], origin: Origin) -> Run | None:
    root, domain = _place(origin.path)
    answers, briefing = _benchmark(root)
    if (answer := answers.get(record["query"])) is None:
        origin.notes[f"runs are skipped, because their query is not in {_ANSWERS}"] += 1
        return None
    if not record.get("full_response"):
        origin.notes["runs are skipped, because no trace of them was saved"] += 1
        return None
    broke_off = bool(record.get("error"))
    expected = [_call(text) for text in _value(_syntax(answer["answer"]))]
    run = Run(
        id=f"{domain}/{origin.stem}-{origin.number}",
        domain=domain,
        task=record["query"],
        steps=_steps(_value(_syntax(record["full_response"])), broke_off),
        group=f"workbench-{text_key(record['query'])}",
        source="workbench",
        meta=briefing
        | {
            EXPECTED: [call.model_dump(exclude_none=True) for call in expected],
            "family": text_key(answer.get("base_template") or record["query"]),
            "model": origin.stem.partition("_")[0],
        },
    )
    run = labelled_by_reference(run, lambda name: _WRITES.search(name) is not None)
    if broke_off and not (run.label and run.label.fault == WRONG_WRITE):
        origin.notes["runs are skipped, because they broke off with no wrong write to blame"] += 1
        return None
    return run


@lru_cache(1)
def _place(path: Path) -> tuple[Path, str]:
    """The benchmark's folder, and the domain of a file of results."""
    folders = path.resolve().parents
    if (root := next((folder for folder in folders if (folder / _ANSWERS).is_dir()), None)) is None:
        raise InputError(f"{path}: no folder above it holds {_ANSWERS}; keep WorkBench's own layout")
    return root, folders[0].name


@lru_cache(1)
def _benchmark(root: Path) -> tuple[dict[str, dict[str, str]], dict[str, Any]]:
    """The answers by query, and what the agents were told if that is there."""
    files = (path for path in sorted((root / _ANSWERS).iterdir()) if _CSV.fullmatch(path.name))
    answers = {}
    for where, row in (found for path in files for found in read_sheet(path)[1]):
        with located(where):
            answers[row["query"]] = row
    system = read_text(path).strip() if (path := root / "system.txt").is_file() else ""
    tools = [tool for _, tool in read_records(path)] if (path := root / TOOLS_FILE).is_file() else []
    return answers, Briefing.checked("", system, tools).meta


def _steps(response: dict[str, Any], broke_off: bool) -> list[Step]:
    steps = []
    for number, (action, result) in enumerate(response["intermediate_steps"]):
        name, given = str(action["tool"]) or "tool", action["tool_input"]
        call = ToolCall(name=name, arguments=given if isinstance(given, dict) else str(given), id=str(number))
        thought = _ACTION.split(action["log"])[0].strip().removeprefix("Thought:").strip()
        steps.append(Step(agent="assistant", thought=thought, tool_calls=[call]))
        steps.append(Step(agent=name, content=as_json(result), tool_call_id=call.id))
    # The output of a run that broke off is the harness's, not the agent's.
    return steps if broke_off else [*steps, Step(agent="assistant", content=as_json(response["output"]))]


def _call(text: str) -> ToolCall:
    """An answer reads `tool.func(name="value")`, and its values may hold raw line breaks."""
    call = _syntax(text.replace("\n", "\\n"))
    if not isinstance(call, ast.Call):
        raise ValueError(f"{text[:60]!r} is not a call")
    return ToolCall(name=ast.unparse(call.func).removesuffix(".func"), arguments=_value(call))


def _syntax(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError("it is not the Python text that WorkBench writes") from None


def _value(node: ast.expr) -> Any:
    """Nothing is evaluated. `array(x)` and `Timestamp(x)` stand for x, and other calls for their keywords."""
    match node:
        case ast.Dict():
            return {
                str(_value(key)): _value(item)
                for key, item in zip(node.keys, node.values, strict=True)
                if key
            }
        case ast.List() | ast.Tuple():
            return [_value(item) for item in node.elts]
        case ast.Call(args=[first, *_]):
            return _value(first)
        case ast.Call():
            return {item.arg: _value(item.value) for item in node.keywords}
        case ast.Name():
            return None
    return ast.literal_eval(node)
