"""The summary of a scan, added up run by run so that no run need be kept."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from forewarn.checks.rules import RULE
from forewarn.scanning.comparison import Json, compare
from forewarn.scanning.findings import Finding, ScannedRun, title_of
from forewarn.scanning.shares import Rows, Share, Table

SCAN_FORMAT = 1
ANY_RULE, ANY_FINDING = "any rule", "any finding"
_OUTCOMES = {"failure": "failed", "success": "succeeded", None: "unknown"}
_EXAMPLES, _SUSPECTED_RUNS = 3, 10
# Two checks may well meet in a run or two by chance.
_FEWEST_SHARED_RUNS = 5


def _percent(share: Share | None) -> dict[str, float] | None:
    return share.in_percent() if share else None


def _rank(kind: Json) -> tuple[float, int, str]:
    return -(kind["difference"] or kind["share"])["value"], -kind["runs"], kind["kind"]


class _Examples:
    """Examples of a finding: the first few for each outcome, each from a different task."""

    def __init__(self) -> None:
        self._kept = defaultdict[str | None, dict[str, Json]](dict)

    def offer(self, task: str, finding: Finding, place: int) -> bool:
        if len(kept := self._kept[finding.outcome]) >= _EXAMPLES or task in kept:
            return False
        kept[task] = finding.model_dump(include={"run", "step", "text", "outcome"}) | {"place": place}
        return True

    def listed(self, most: int) -> list[Json]:
        return [example for outcome in _OUTCOMES for example in self._kept[outcome].values()][:most]


class Scan:
    """Adds up scanned runs. `rules` names the user's rules, so that an unbroken one is reported too."""

    def __init__(self, rules: Sequence[str] = ()) -> None:
        self._table, self._kinds, self._counts = Table(), dict[str, Finding](), Counter[str]()
        self._examples = defaultdict[tuple[str, str], _Examples](_Examples)
        self._stopped = {rule: defaultdict[str, list[str]](list) for rule in (*rules, ANY_RULE) if rules}
        self._checks, self._suspected, self._notes = set[str](), list[Json](), Counter[str]()

    def add(self, scanned: ScannedRun) -> bool:
        """Whether the summary may show it as an example. An example's `place` counts the runs before it."""
        run, place, is_shown = scanned.run, len(self._table), False
        marks: list[Any] = [scanned.outcome, ("by", scanned.by)]
        for finding in scanned.findings:
            self._kinds.setdefault(finding.kind, finding)
            self._counts[finding.kind] += 1
            checks = [finding.check, *[ANY_RULE] * finding.check.startswith(RULE), ANY_FINDING]
            self._checks.update(checks)
            marks += [("kind", finding.kind), *(("check", check) for check in checks)]
            is_shown |= self._examples["kind", finding.kind].offer(run.task_key, finding, place)
            if finding.check in self._stopped:
                is_shown |= self._examples["check", finding.check].offer(run.task_key, finding, place)
        for rule in self._stopped:
            if ("check", rule) in marks:
                self._stopped[rule][_OUTCOMES[scanned.outcome]].append(run.id)
        if scanned.suspects and len(self._suspected) < _SUSPECTED_RUNS:
            self._suspected.append(
                {"run": run.id, "place": place, "suspects": list(map(asdict, scanned.suspects))}
            )
            is_shown = True
        self._notes["Runs that were too long for the checks to read whole"] += scanned.is_cut
        if scanned.unjudged:
            self._notes[f"Runs with a step that the auditor could not judge ({scanned.unjudged})"] += 1
        self._table.add(run.task_key, marks)
        return is_shown

    def summary(self, groups: Sequence[str] = ()) -> Json:
        """`groups` are the values to compare, with the baseline first."""
        table = self._table
        failed, succeeded = table["failure"], table["success"]
        is_ranked = bool(failed.any() and succeeded.any())
        kinds = sorted(map(self._kind, self._kinds), key=_rank)
        notes = [f"{what}: {count:,}." for what, count in self._notes.most_common(5) if count]
        if groups and (left_out := int(table["by", None].sum())):
            notes.append(f"Runs that lack the field, and so are left out of the comparison: {left_out:,}.")
        return {
            "format": SCAN_FORMAT,
            "runs": len(table),
            "tasks": table.task_count,
            **{name: int(table[outcome].sum()) for outcome, name in _OUTCOMES.items()},
            "failures": _percent(table.share(failed, failed | succeeded)),
            "ranked_by": "failures" if is_ranked else "frequency",
            "ranking": _ranking(is_ranked, bool(failed.any()), bool(succeeded.any())),
            "kinds": kinds,
            "merged_kinds": self._merged(kinds),
            "checks": {check: 100 * float(np.mean(table["check", check])) for check in sorted(self._checks)},
            "rules": list(map(self._rule, self._stopped)),
            "groups": self.compared(groups) if groups else [],
            "suspected": self._suspected,
            "notes": notes,
        }

    def compared(self, groups: Sequence[str]) -> list[Json]:
        return compare(self._table, groups, {kind: self._table["kind", kind] for kind in self._kinds})

    def _merged(self, kinds: Sequence[Json]) -> list[Json]:
        """One row for each check, whatever the tool. Checks that find the very same runs share a row."""
        alike = defaultdict[bytes | str, list[Json]](list)
        for kind in kinds:
            runs = self._table["check", kind["check"]]
            alike[runs.tobytes() if runs.sum() >= _FEWEST_SHARED_RUNS else kind["check"]].append(kind)
        return sorted(map(self._row, alike.values()), key=_rank)

    def _row(self, parts: Sequence[Json]) -> Json:
        tools = defaultdict[str, list[str]](list)
        for part in parts:
            tools[part["check"]].append(part["tool"])
        # In turns, so that each part has an example before any has two.
        turns = chain.from_iterable(zip_longest(*(part["examples"] for part in parts)))
        examples = {example["place"]: example for example in turns if example}
        return self._figures(self._table["check", parts[0]["check"]]) | {
            "kind": ", and ".join(title_of(check, *own) for check, own in tools.items()),
            "check": parts[0]["check"],
            "findings": sum(part["findings"] for part in parts),
            "parts": [{name: part[name] for name in ("kind", "runs", "difference")} for part in parts],
            "examples": list(examples.values())[: _EXAMPLES + 1],
        }

    def _figures(self, rows: Rows) -> Json:
        table = self._table
        failed, succeeded = table["failure"], table["success"]
        in_failed, in_succeeded = table.share(rows, failed), table.share(rows, succeeded)
        difference = in_failed - in_succeeded if in_failed and in_succeeded else None
        return {
            "runs": int(rows.sum()),
            "share": _percent(table.share(rows)),
            "failed": int((rows & failed).sum()),
            "succeeded": int((rows & succeeded).sum()),
            "of_failed": _percent(in_failed),
            "of_succeeded": _percent(in_succeeded),
            "difference": _percent(difference),
            "is_clear": bool(difference and (difference.low > 0 or difference.high < 0)),
        }

    def _kind(self, kind: str) -> Json:
        first, examples = self._kinds[kind], self._examples["kind", kind].listed(_EXAMPLES + 1)
        named = {"kind": kind, "check": first.check, "tool": first.tool, "findings": self._counts[kind]}
        return named | self._figures(self._table["kind", kind]) | {"examples": examples}

    def _rule(self, rule: str) -> Json:
        stopped = {name: self._stopped[rule][name] for name in _OUTCOMES.values()}
        examples = self._examples["check", rule].listed(2 * _EXAMPLES)
        return (
            {"rule": rule}
            | self._figures(self._table["check", rule])
            | {"stopped": stopped, "examples": examples}
        )


def _ranking(is_ranked: bool, has_failed: bool, has_succeeded: bool) -> str:
    if is_ranked:
        return "Ranked by how much more often they come in failed runs than in successful ones."
    lacking = "succeeded" if has_failed else "is known to have failed" if has_succeeded else "has an outcome"
    return f"Ranked by frequency alone, since no run {lacking}. A common finding need not be a mistake."
