"""Limits on a command's figures, such as far>5%, by which it can fail a CI job."""

import operator
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from forewarn.base.errors import InputError

_FORM = re.compile(r"\s*(.+?)\s*([<>]=?)\s*(\d+(?:\.\d*)?|\.\d+)\s*(%?)\s*")
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).casefold()


@dataclass(frozen=True)
class Limit:
    name: str
    sign: str
    value: float
    unit: str

    @classmethod
    def read(cls, text: str, percentages: Collection[str], others: Collection[str] = ()) -> Self:
        if not (parts := _FORM.fullmatch(text)):
            example = f"{next(iter(percentages))}>5%"
            raise InputError(f"cannot read --fail-if {text!r}; write it like '{example}', in quotes")
        if (name := {_key(own): own for own in (*percentages, *others)}.get(_key(parts[1]))) is None:
            raise InputError(
                f"--fail-if knows no {parts[1]!r}; choose from {', '.join([*others, *percentages])}"
            )
        value, unit = float(parts[3]), "%" * (name in percentages)
        if unit and not parts[4] and 0 < value <= 1:
            raise InputError(f"--fail-if {text!r} could mean {value:g}% or {100 * value:g}%; add the % sign")
        if parts[4] and not unit:
            raise InputError(f"{name} is no percentage; leave the % out of --fail-if {text!r}")
        above_all = unit and (value > 100 or (parts[2], value) == (">", 100))
        if above_all or (parts[2], value) == ("<", 0):
            raise InputError(f"--fail-if {text!r} is outside what {name} can be")
        return cls(name, parts[2], value, unit)

    def breach(self, figures: Mapping[str, float | None]) -> str | None:
        if (figure := figures.get(self.name)) is None:
            raise InputError(f"--fail-if cannot test {self.name}, since these runs do not give that figure")
        stated = f"{self.name} is {figure:.4g}{self.unit}, which is {self.sign} {self.value:g}{self.unit}"
        return stated if _TESTS[self.sign](figure, self.value) else None
