"""The maths team on GSM8K: it follows a worked solution's calculator calls, carrying its own results."""

import re
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path

from forewarn.base.errors import InputError
from forewarn.base.files.records import read_records
from forewarn.base.files.storage import located
from forewarn.runs.schema import Record
from forewarn.teams.practice.crew import Crew, Slot, Values
from forewarn.teams.practice.maths import calculator, number_text
from forewarn.teams.practice.team import PracticeTeam
from forewarn.teams.practice.wording import Wording

_NUMBER = re.compile(r"\d*\.?\d+")
_CALL = re.compile(r"<<([^=<>]*)=([^<>]*)>>")
_WRITTEN_RESULT = re.compile(r"^[\d.,/]*\d")
_TRAILING_SUM = re.compile(r"[$(]*\.?\d[\d\s.,$%()+*/x\u00d7\u00f7\u2013=-]*$")
_ARITHMETIC = re.compile(r"\d.*([+*/=\u00d7\u00f7\u2013]|\s[x-]\s)")
_OPERATORS = ("+", "-", "*", "/")


class _Record(Record):
    question: str
    answer: str


@dataclass(frozen=True)
class Calculation:
    goal: str
    terms: list[str]
    result: str


@dataclass(frozen=True)
class WorkedSolution:
    question: str
    calculations: list[Calculation]
    answer: str


def _canonical(number: str) -> str:
    return number_text(Fraction(number.replace(",", "").strip()))


def _goal(before: str, after: str, result: str) -> str:
    """The solution's sentence with blanks for its sum and result, which would give a changed call away."""
    written_sum = _TRAILING_SUM.search(before)
    if _ARITHMETIC.search(before[: written_sum.start()] if written_sum else before):
        written_sum = re.search(r"[$(]*\.?\d.*", before)
    lead = before[: written_sum.start()] if written_sum else before
    goal = " ".join(f"{lead} _ {_WRITTEN_RESULT.sub('', after)}".split()).replace("_ .", "_.")
    plain = re.sub(r"(?<=\d),(?=\d{3})", "", goal)
    return _NUMBER.sub(lambda number: "_" if _canonical(number[0]) == result else number[0], plain)


def parse_problem(question: str, solution: str) -> WorkedSolution | None:
    """None when the calculator calls alone do not lead to the answer."""
    working, _, answer = solution.rpartition("####")
    calculations = []
    try:
        for line in working.splitlines():
            pieces = _CALL.split(line)
            for index in range(1, len(pieces), 3):
                before, expression, stated, after = pieces[index - 1 : index + 3]
                result = _canonical(stated)
                written = re.findall(rf"{_NUMBER.pattern}|\S", expression)
                terms = [_canonical(term) if _NUMBER.fullmatch(term) else term for term in written]
                if calculator("".join(terms)).text != result:
                    return None
                if len(terms) > 1:
                    calculations.append(Calculation(_goal(before, after, result), terms, result))
        reaches_answer = bool(calculations) and calculations[-1].result == _canonical(answer)
    except (ValueError, ZeroDivisionError):
        return None
    return WorkedSolution(question, calculations, calculations[-1].result) if reaches_answer else None


def _shape(number: str) -> str:
    return re.sub(r"\d", "0", number)


def _by_shape(numbers: list[str]) -> dict[str, list[str]]:
    pools = defaultdict(list)
    for number in numbers:
        pools[_shape(number)].append(number)
    return dict(pools)


def _as_expression(values: Values) -> Values:
    return {"expression": " ".join(values.values())}


def _worded(calculation: Calculation, values: Values) -> str:
    """The goal, agreeing with the operands that the agent really uses."""
    changed = {
        term: used for term, used in zip(calculation.terms, values.values(), strict=True) if term != used
    }
    return _NUMBER.sub(lambda number: changed.get(number[0], number[0]), calculation.goal)


class Gsm8kScript:
    """Plays a GSM8K problem. Wrong numbers are other problems' numbers with as many digits, to blend in."""

    def __init__(self, problems: dict[str, WorkedSolution]) -> None:
        self.problems = problems
        calculations = [calculation for problem in problems.values() for calculation in problem.calculations]
        self._operands = _by_shape(
            [term for c in calculations for term in c.terms if _NUMBER.fullmatch(term)]
        )
        self._results = _by_shape([calculation.result for calculation in calculations])

    def __call__(self, crew: Crew, task: str) -> tuple[str, str]:
        if task not in self.problems:
            raise InputError(f"no GSM8K problem {task!r}; choose one that gsm8k_team() lists")
        problem = self.problems[task]
        crew.task = problem.question
        in_run = [_canonical(number) for number in _NUMBER.findall(problem.question.replace(",", ""))]
        carried: dict[str, str] = {}
        for calculation in problem.calculations:
            slots = {
                f"term{index}": self._term(crew, carried.get(term, term), in_run, leading=index == 0)
                for index, term in enumerate(calculation.terms)
            }
            note = partial(_worded, calculation)
            _, result = crew.call("worker", "calc", calculator, arguments=_as_expression, note=note, **slots)
            stated = Slot(
                result,
                misreported_result=crew.random.choices(self._results.get(_shape(result), [result]), k=3),
            )
            last = calculation is problem.calculations[-1]
            role, line = ("lead", "final") if last else ("reviewer", "maths.report")
            carried[calculation.result] = crew.say(role, line, result=stated)["result"]
            in_run.append(carried[calculation.result])
        return carried[problem.answer], problem.answer

    def _term(self, crew: Crew, term: str, in_run: list[str], leading: bool) -> Slot:
        if term in _OPERATORS and not leading:
            return Slot(term, wrong_operator=_OPERATORS)
        if not _NUMBER.fullmatch(term):
            return Slot(term)
        fresh = crew.random.choices(self._operands.get(_shape(term), [term]), k=2)
        return Slot(term, wrong_operand=fresh + crew.random.choices(in_run or [term], k=1))


def gsm8k_team(path: Path, wording: Wording = "seen") -> tuple[PracticeTeam, list[str], int]:
    """The team for one GSM8K file, its tasks, and the number of problems that it cannot work."""
    records = read_records(path)
    problems = {}
    for number, (where, record) in enumerate(records):
        with located(where):
            worked = _Record.model_validate(record)
            if problem := parse_problem(worked.question, worked.answer):
                problems[f"{path.stem}-{number}"] = problem
    if not problems:
        raise InputError(f"{path}: no worked solution with calculator calls; give one of GSM8K's files")
    team = PracticeTeam("gsm8k", Gsm8kScript(problems), wording, source="simulated/gsm8k")
    return team, list(problems), len(records) - len(problems)
