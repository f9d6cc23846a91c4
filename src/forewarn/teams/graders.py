"""Whether a run's final answer is right."""

import re
from collections.abc import Callable
from fractions import Fraction

from forewarn.base.errors import InputError, with_kind
from forewarn.base.user_code import load_callable
from forewarn.runs import Run

Grader = Callable[[Run], bool | None]
"""None if it cannot tell."""

_NUMBER = re.compile(
    r"(?:(?<![\w.)])-\$?)?(?:\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,3})?(?:/[1-9]\d*)?"
)
_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|,?\\[!,; ] ?|[\u2009\u202f])(?=\d{3}(?!\d))")


def final_answer(run: Run) -> str:
    """The agents' last words, or the arguments of the call that they ended with."""
    steps = [step for step, outside in zip(run.steps, run.input_steps(), strict=True) if not outside]
    if not steps:
        return ""
    arguments = steps[-1].tool_calls[-1].arguments if steps[-1].tool_calls else ""
    return steps[-1].content or (
        arguments if isinstance(arguments, str) else " ".join(map(str, arguments.values()))
    )


def _folded(text: str) -> str:
    return " ".join(text.split()).rstrip(".").casefold()


def _exact(given: str, right: str) -> bool:
    return _folded(given) == _folded(right)


def _last_number(text: str) -> Fraction | None:
    if not (numbers := _NUMBER.findall(_THOUSANDS.sub(",", text.replace("\N{MINUS SIGN}", "-")))):
        return None
    top, _, bottom = re.sub("[,$]", "", numbers[-1]).partition("/")
    return Fraction(top[:400]) / int(bottom[:400] or 1)


def _numeric(given: str, right: str) -> bool | None:
    stated, wanted = _last_number(given), _last_number(right)
    if wanted is None:
        return None
    return stated is not None and abs(stated - wanted) < Fraction(1, 10**9)


def _mathematical(given: str, right: str) -> bool | None:
    from math_verify import parse, verify

    wanted = parse(right if "$" in right or "\\boxed" in right else f"${right}$")
    return verify(wanted, parse(given)) if wanted else None


COMPARISONS = {"exact": _exact, "numeric": _numeric, "math-verify": _mathematical}


def grader(name: str) -> Grader:
    """A check of a run's final answer: `outcome`, `exact`, `numeric`, `math-verify` or `file.py:function`."""
    if name == "outcome":
        return lambda run: run.succeeded if run.outcome or run.true_step is not None else None
    if compare := COMPARISONS.get(name):
        return lambda run: None if run.answer is None else compare(final_answer(run), run.answer)
    if ":" not in name:
        raise InputError(f"no grader {name!r}; choose outcome, {', '.join(COMPARISONS)} or file.py:function")
    own = load_callable(name)

    def checked(run: Run) -> bool | None:
        try:
            result = own(run)
        except Exception as error:
            raise InputError(f"{name} failed on run {run.id} ({with_kind(error)})") from None
        if result not in (True, False, None):
            raise InputError(f"{name} returned {type(result).__name__}; return True, False or None")
        return None if result is None else bool(result)

    return checked


def answer_key(text: str) -> str:
    """Equal for two replies that end on the same number, or else say the same words."""
    return str(number) if (number := _last_number(text)) is not None else _folded(text)
