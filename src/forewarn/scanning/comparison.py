"""Models or versions side by side, and which of their differences are more than noise."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from forewarn.base.errors import InputError
from forewarn.runs import Run
from forewarn.scanning.shares import Rows, Table, paired_change, unpaired_change

Json = dict[str, Any]

FILE, FAILURES = "file", "failed runs"
MOST_GROUPS = 30
_OWN_FIELDS = ("domain", "source", "split", "group")
_NOISE = 0.05
_LEAST_TASKS, _LEAST_RUNS = 10, 5


def fields_of(run: Run) -> dict[str, str]:
    """All that a run could be compared by, in lower case, with dots in a nested field's name."""

    def flat(values: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, str]]:
        for name, value in values.items():
            if isinstance(value, dict) and path.count(".") < 3:
                yield from flat(value, f"{path}{name}.")
            elif isinstance(value, str | int | float) and (text := " ".join(str(value).split())):
                yield f"{path}{name}".casefold(), text

    own = {name: getattr(run, name) for name in _OWN_FIELDS} | (run.model_extra or {})
    return dict(flat({key: value for key, value in run.meta.items() if key != "system"})) | dict(flat(own))


class Groups:
    """Groups runs by one field, ignoring letter case. `field=value` names the baseline."""

    def __init__(self, by: str) -> None:
        self.field, _, self._baseline = (part.strip() for part in by.partition("="))
        self._names, self._fields, self._meant = dict[str, str](), {FILE: None}, set[str]()
        self._key = self.field.casefold().removeprefix("meta.")

    @property
    def has_stated_baseline(self) -> bool:
        return bool(self._baseline) or self._key == FILE

    @property
    def names(self) -> list[str]:
        """With the baseline first."""
        return sorted(self._names.values(), key=lambda name: name.casefold() != self._baseline.casefold())

    def of(self, run: Run, file: str) -> str | None:
        fields = fields_of(run) | {FILE: file}
        self._fields |= dict.fromkeys(fields) if len(self._fields) < MOST_GROUPS else {}
        meant = {self._key} & fields.keys() or {path for path in fields if path.endswith(f".{self._key}")}
        if not meant:
            return None
        self._meant |= meant
        if len(self._meant) > 1 and (len(meant) > 1 or self._key not in self._meant):
            raise InputError(
                f"{self.field} could be {' or '.join(sorted(self._meant))}; give --by the whole name"
            )
        name = self._names.setdefault((name := fields[meant.pop()]).casefold(), name)
        if len(self._names) > MOST_GROUPS:
            raise InputError(
                f"{self.field} has over {MOST_GROUPS} values; give --by a field such as a model or a version"
            )
        return name

    def check(self) -> None:
        if not self._names:
            raise InputError(
                f"no run has the field {self.field!r}; give --by one of {', '.join(self._fields)}"
            )
        if self._baseline and self._baseline.casefold() not in self._names:
            raise InputError(f"{self.field} is never {self._baseline!r}; choose from {', '.join(self.names)}")
        if len(self._names) == 1:
            raise InputError(f"{self.field} is only ever {self.names[0]!r}, so there is nothing to compare")


def compare(table: Table, names: Sequence[str], kinds: Mapping[str, Rows]) -> list[Json]:
    """Each group against the first. By chance alone, at most 5% of scans find any difference."""
    failed, base = table["failure"], table["by", names[0]]
    known, groups = failed | table["success"], list[Json]()
    for name in names:
        own = table["by", name]
        rate = table.share(failed, own & known)
        groups.append({"name": name, "runs": int(own.sum()), "failures": rate and rate.in_percent()})
        if name != names[0]:
            tried = [_test(table, FAILURES, failed, own & known, base & known)]
            tried += [
                _test(table, kind, rows, own, base)
                for kind, rows in kinds.items()
                if (rows & (own | base)).sum() >= _LEAST_RUNS
            ]
            groups[-1] |= {"differences": list(filter(None, tried)), "blind": _blindness(table, own, base)}
    # Holm's method, over every test of the scan.
    tests = sorted(
        (test for group in groups for test in group.get("differences", ())), key=lambda test: test["p"]
    )
    holds = True
    for place, test in enumerate(tests):
        test["is_clear"] = holds = holds and test["p"] <= _NOISE / (len(tests) - place)
    for group in groups[1:]:
        group["differences"].sort(
            key=lambda test: (test["what"] != FAILURES, not test["is_clear"], -abs(test["change"]["value"]))
        )
    return groups


def _blindness(table: Table, own: Rows, base: Rows) -> str | None:
    """Why even a large difference might not show."""
    known = table["failure"] | table["success"]
    if (own & known).any() != (base & known).any():
        return "only one of the two has outcomes, so their failures cannot be compared"
    judged = (rows & known if (rows & known).any() else rows for rows in (own, base))
    if min(np.count_nonzero(table.by_task(rows)) for rows in judged) < _LEAST_TASKS:
        return (
            f"one of the two has under {_LEAST_TASKS} tasks, too few to tell a difference from noise "
            "(runs that open with the same words are one task, unless each has a `group`)"
        )
    return None


def _test(table: Table, what: str, rows: Rows, own: Rows, base: Rows) -> Json | None:
    if not (own.any() and base.any()):
        return None
    hits, runs, base_hits, base_runs = counts = [
        table.by_task(part) for part in (rows & own, own, rows & base, base)
    ]
    shared = (runs > 0) & (base_runs > 0)
    # A few shared tasks would throw most of the runs away.
    is_paired = shared.sum() >= max(_LEAST_TASKS, min((runs > 0).sum(), (base_runs > 0).sum()) / 2)
    if is_paired:
        change, p = paired_change(*(part[shared] for part in counts))
        before = (base_hits[shared] / base_runs[shared]).mean()
    else:
        change, p = unpaired_change(hits, runs, base_hits, base_runs)
        before = base_hits.sum() / base_runs.sum()
    return {
        "what": what,
        "before": round(100 * float(before), 2),
        "after": round(100 * float(before + change.value), 2) + 0.0,
        "change": change.in_percent(),
        "p": p,
        "shared_tasks": int(shared.sum()) if is_paired else 0,
        "runs_left_out": int((runs + base_runs)[~shared].sum()) if is_paired else 0,
    }
