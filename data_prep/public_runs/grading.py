"""Grading maths answers that are plain numbers, for a source that has no grades."""

import re
from fractions import Fraction

_NUMBER = r"\$*(-?(?:\\[dt]?frac\{-?\d+\}\{\d+\}|\d[\d,]*(?:[./]\d+)?))"


def number_in(text: str) -> Fraction | None:
    text = re.sub(r"\\[!,$%]|[$,\s]|\^\{?\\circ\}?|\\text\{[^{}]*\}|^[a-zA-Z]\s*=", "", text)
    text = re.sub(r"\\[dt]?frac\{?(-?\d+?)\}?\{?(\d+)\}?$", r"\1/\2", text)
    return Fraction(text) if re.fullmatch(r"-?(\d{0,20}\.?\d{1,20}|\d{1,20}/[1-9]\d{0,20})", text) else None


def final_number(text: str) -> Fraction | None:
    """The last boxed value, or the number that ends the message or follows its last "answer is"."""
    if boxed := re.findall(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}", text):
        return number_in(boxed[-1])
    ending = rf"(?:\b(?:is|are|be|of):?|=)\s*{_NUMBER}(?:\^\\circ|\\?%)?\.?\$*(?: [a-z]+){{0,3}}\.?\s*$"
    found = re.search(ending, text) or re.search(rf"answer is:?\s*{_NUMBER}\$*\.\s+[^\d]*$", text)
    return number_in(found[1]) if found else None


def majority_is_right(answers: list[Fraction | None], truth: Fraction) -> bool | None:
    """None unless most answers are right, or most are clearly wrong."""
    if 2 * answers.count(truth) > len(answers):
        return True
    wrong = sum(_clearly_wrong(answer, truth) for answer in answers if answer is not None)
    return False if 2 * wrong > len(answers) else None


def _clearly_wrong(answer: Fraction, truth: Fraction) -> bool:
    """A rounded value, or a percentage given for a share, may be right."""
    return abs(answer - truth) > abs(truth) / 100 and truth not in (100 * answer, answer / 100)
