"""Task files for a team of solvers: maths, answered by a number, an expression or a letter, and code."""

import math
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from forewarn.base.errors import InputError, RecordError
from forewarn.base.files.records import read_records
from forewarn.base.files.storage import located
from forewarn.runs.parts import first_of

Kind = Literal["number", "expression", "choice", "code"]

_PLAIN_NUMBER = re.compile(r"-?\$?(?:\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)")
_LETTERED = re.compile(r"\s*\(?([A-Z])\s*[).:]\s*")


@dataclass(frozen=True)
class Problem:
    id: str
    kind: Kind
    text: str
    answer: str | None = None
    """None if the file gives none. For code, a reference solution if there is one."""
    setup: str = ""
    """Code that runs before the solution."""
    tests: str = ""
    body_of: str = ""
    """The start of a function, for a solution that only continues it."""


def read_problems(path: Path) -> list[Problem]:
    problems: dict[str, Problem] = {}
    for number, (where, record) in enumerate(read_records(path)):
        with located(where):
            fields = {key.lower(): value for key, value in record.items()}
            name = first_of(fields, "id", "task_id", "unique_id")
            try:
                problem = _problem(str(number if name is None else name), fields)
            except RecordError as cause:
                raise InputError(f"{where}: {cause}; fix or remove the task") from None
        if problem.id in problems:
            raise InputError(f"{where}: the id {problem.id!r} is used twice; give each task its own")
        problems[problem.id] = problem
    if not problems:
        raise InputError(f"{path} holds no task")
    return list(problems.values())


def last_boxed(text: str) -> str | None:
    start, depth = text.rfind("\\boxed{"), 0
    for end in range(start + len("\\boxed"), len(text)) if start >= 0 else ():
        depth += {"{": 1, "}": -1}.get(text[end], 0)
        if not depth:
            return text[start + len("\\boxed{") : end]
    return None


def _problem(name: str, fields: Mapping[str, Any]) -> Problem:
    text = first_of(fields, "question", "problem", "prompt", "text", "task", "input")
    if not isinstance(text, str) or not text.strip():
        raise RecordError("it needs a question, problem, prompt or text")
    if "entry_point" in fields:
        if not all(isinstance(fields[key], str) and fields[key].strip() for key in ("test", "entry_point")):
            raise RecordError("test and entry_point must be text")
        tests = f"{fields['test']}\ncheck({fields['entry_point']})"
        return Problem(
            name,
            "code",
            f"Complete this Python function.\n\n{text}",
            fields.get("canonical_solution"),
            tests=tests,
            body_of=text,
        )
    if "test_list" in fields:
        if not isinstance(cases := fields["test_list"], list) or not cases:
            raise RecordError("test_list must be a list of assertions")
        tests = "\n".join([fields.get("test_setup_code") or "", *cases])
        # The first assertion is the only place that names the function.
        shown = f"{text}\nYour Python code must pass this test, and others like it:\n{cases[0]}"
        return Problem(
            name, "code", shown, fields.get("code"), "\n".join(fields.get("test_imports") or ()), tests
        )
    text = " ".join(filter(None, (fields.get("body"), text)))
    answer = first_of(fields, "answer", "correct", "answerkey", "final_answer", "target", "label")
    if options := first_of(fields, "options", "choices"):
        return _choice(name, text, options, answer)
    if answer is None:
        answer = last_boxed(fields.get("solution") or "")
    if isinstance(answer, list) and len(answer) == 1:
        (answer,) = answer
    if answer is None or not str(answer).strip():
        return Problem(name, "expression", text)
    if isinstance(answer, dict | list | bool) or (isinstance(answer, float) and not math.isfinite(answer)):
        raise RecordError("the answer must be text or a number")
    stated = (last_boxed(str(answer)) or str(answer).rpartition("####")[2]).strip()
    return Problem(name, "number" if _PLAIN_NUMBER.fullmatch(stated) else "expression", text, stated)


def _choice(name: str, text: str, options: Any, answer: Any) -> Problem:
    if isinstance(options, dict):
        labels = options["label"] if "text" in options else list(options)
        answer = labels.index(answer) if answer in labels else answer
        options = options["text"] if "text" in options else list(options.values())
    if not isinstance(options, list) or len(options) > len(string.ascii_uppercase):
        raise RecordError("options must be a list of at most 26")
    letters, texts = string.ascii_uppercase[: len(options)], [str(option) for option in options]
    marks = [_LETTERED.match(option) for option in texts]
    if all(mark and mark[1] == letter for mark, letter in zip(marks, letters, strict=True)):
        texts = [_LETTERED.sub("", option, count=1) for option in texts]
    listed = "\n".join(f"{letter}) {option}" for letter, option in zip(letters, texts, strict=True))
    return Problem(name, "choice", f"{text}\n{listed}", _right_letter(answer, letters, texts))


def _right_letter(answer: Any, letters: str, texts: list[str]) -> str | None:
    if answer is None:
        return None
    if isinstance(answer, int) and not isinstance(answer, bool) and 0 <= answer < len(letters):
        return letters[answer]
    if (letter := str(answer).strip(" ()").upper()) in list(letters):
        return letter
    if str(answer) not in texts:
        raise RecordError(f"the answer {answer!r} is no option's letter, text or index from 0")
    return letters[texts.index(str(answer))]
