"""Checks for a date that is impossible, is not the one asked for, or is already taken."""

import re
from datetime import datetime, timedelta

from forewarn.checks.calendar import NAMED_DATE, WEEKDAYS, moment_of, named_date
from forewarn.checks.calls import Argument
from forewarn.checks.evidence import Findings
from forewarn.checks.memory import Draft, Memory
from forewarn.checks.records import ShownRecord
from forewarn.checks.text import quoted

_WEEKDAY = re.compile(rf"\b({'|'.join(WEEKDAYS)}),? \(?(?:the )?", re.IGNORECASE)
_NEAR_DAYS = {-1: "yesterday", 0: "today", 1: "tomorrow"}
_MOST_RECORDS = 100


def check_dates(draft: Draft, memory: Memory, found: Findings) -> None:
    for call in draft.calls:
        for argument in call.of_kind("date"):
            if not (moment := moment_of(argument.key)):
                found.flag("wrong date", f"{argument.use}, which is no real date")
                continue
            if memory.today and not argument.is_personal:
                _describe_day(argument, (moment.date() - memory.today).days, found)
            if call.writes:
                _check_written(argument, moment, memory, found)
    _check_weekdays(f"{draft.thought}\n{draft.said}", memory, found)
    if memory.user_days and not draft.only_reads:
        reads = [result.call for result in memory.results if not result.call.writes][-3:]
        for argument in (item for call in reads for item in call.of_kind("date")):
            if moment := moment_of(argument.key):
                asked = (moment.month, moment.day) in memory.user_days or moment.date() == memory.today
                found.count("reads of other dates", not asked)


def _describe_day(argument: Argument, days: int, found: Findings) -> None:
    found.measure("days ahead", days)
    found.measure("days back", -days)
    when = _NEAR_DAYS.get(days, "in the past" if days < 0 else "in the future")
    found.trait(f"{argument.place} is {when}", f"{argument.use}, which is {when}")


def _check_written(argument: Argument, moment: datetime, memory: Memory, found: Findings) -> None:
    asked = (moment.month, moment.day) in memory.user_days
    # Until a run shows which comes first, 03/04 may be either day.
    asked = asked or ("/" in argument.text and (moment.day, moment.month) in memory.user_days)
    if (
        memory.user_days
        and not asked
        and not memory.result.holds_value(argument.key[:10], argument.words[:3])
    ):
        has_series = len(argument.words) == 3 and any(result.contents.series for result in memory.results)
        # With no date in the briefing, any day might be today.
        if has_series and memory.today in (None, moment.date()):
            found.flag("date with no data", f"{argument.use}, but the results hold nothing for that day")
        elif moment.date() != memory.today:
            found.flag("other date", f"{argument.use}, which is not a date that the user gave")
    if moment.hour or moment.minute:
        found.measure("hour", moment.hour + moment.minute / 60)
        _check_time(argument.use, moment, memory, found)


def _check_time(uses: str, moment: datetime, memory: Memory, found: Findings) -> None:
    seen = (record for result in memory.results for record in result.contents.records[:_MOST_RECORDS])
    spans = [
        (record.moment, record.moment + _length(record))
        for record in seen
        if record.moment and record.moment.date() == moment.date() and record.moment.year < 9999
    ]
    found.measure("records of that day", len(spans))
    if clash := next((start for start, end in spans if start <= moment < end), None):
        found.flag("time taken", f"{uses}, but a record already takes up that time from {clash:%H:%M}")
    elif spans:
        ends = {end for _, end in spans if end < moment}
        found.measure(
            "earlier gaps", sum(not any(start <= end < stop for start, stop in spans) for end in ends)
        )
        found.measure("follows a record at once", any(end == moment for _, end in spans))


def _length(record: ShownRecord) -> timedelta:
    lengths = (
        text for name, text in record.fields.items() if re.search(r"duration$|minutes$|_mins?$", name.lower())
    )
    return timedelta(minutes=next((int(text) for text in lengths if re.fullmatch("[0-9]{1,3}", text)), 1))


def _check_weekdays(text: str, memory: Memory, found: Findings) -> None:
    for weekday in _WEEKDAY.finditer(text) if "day" in text.lower() else ():
        named, stated = NAMED_DATE.match(text, weekday.end()), text[weekday.end() : weekday.end() + 10]
        if named and (named["year"] or memory.today):
            day, stated = named_date(named, memory.today.year if memory.today else 0), named[0]
            # Without its year, a date near the turn of the year could be in either.
            if day and not named["year"] and memory.today and abs((day - memory.today).days) > 180:
                continue
        else:
            day = moment_of(stated)
        if day and (true := WEEKDAYS[day.weekday()]) != weekday[1].lower():
            found.flag("wrong date", f"{quoted(stated)} is a {true.title()}, not a {weekday[1].title()}")
