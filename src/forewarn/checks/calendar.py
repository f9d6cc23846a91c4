"""Parsing dates, in ISO form and in prose."""

import re
from collections.abc import Iterator
from datetime import date, datetime, timedelta

MONTHS = "january february march april may june july august september october november december".split()
WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()

_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in MONTHS) + "|sept"
ISO_DATE = re.compile(r"(?<!\d)(\d{4})-(\d\d)-(\d\d)(?:[T ](\d\d):(\d\d))?")
NAMED_DATE = re.compile(
    rf"\b(?:(?P<month>{_MONTH})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?"
    rf"|(?P<day_first>\d\d?)(?:st|nd|rd|th)? (?:of )?(?P<month_last>{_MONTH}))\b(?:,? (?P<year>\d{{4}}))?",
    re.IGNORECASE,
)
_NUMERIC_DATE = re.compile(r"(?<![\d$])(\d\d?)(?:/|\.(?=\d\d?\.))(\d\d?)(?!\d)")
_NOW = re.compile(r"\b(?:today|current (?:date|time)|it is now)\b", re.IGNORECASE)
_SPAN = re.compile(r"\b(\d{1,3}|a|one|two|three|last|past|next) (day|week|fortnight|month)s?\b")
_DAYS_IN = {"day": 1, "week": 7, "fortnight": 14, "month": 30}
_NEAR_DAYS = {"today": 0, "tonight": 0, "tomorrow": 1, "yesterday": -1}


def moment_of(text: str) -> datetime | None:
    """If the text starts with a real ISO date."""
    if not (found := ISO_DATE.match(text)):
        return None
    try:
        return datetime(*(int(part) for part in found.groups() if part))  # type: ignore[arg-type]
    except ValueError:
        return None


def named_date(found: re.Match[str], year: int) -> date | None:
    name = (found["month"] or found["month_last"]).lower()[:3]
    month = 1 + [month[:3] for month in MONTHS].index(name)
    try:
        return date(int(found["year"] or year), month, int(found["day"] or found["day_first"]))
    except ValueError:
        return None


def stated_today(text: str) -> date | None:
    """The date that closely follows words such as "today is"."""
    for cue in _NOW.finditer(text):
        near = text[cue.end() : cue.end() + 50]
        if (found := ISO_DATE.search(near)) and (moment := moment_of(found[0])):
            return moment.date()
        if (found := NAMED_DATE.search(near)) and found["year"]:
            return named_date(found, 0)
    return None


def days_meant(text: str, today: date | None) -> Iterator[tuple[int, int]]:
    """The month and day of every date that the text could mean."""
    dates = [named_date(found, 2000) for found in NAMED_DATE.finditer(text)]
    dates += [moment_of(found[0]) for found in ISO_DATE.finditer(text)]
    for first, second in _NUMERIC_DATE.findall(text):
        yield from ((int(first), int(second)), (int(second), int(first)))
    if today and 1000 < today.year < 9000:
        dates += [today + timedelta(days) for days in _days_away(text.lower(), today)]
    yield from ((day.month, day.day) for day in dates if day)


def _days_away(text: str, today: date) -> Iterator[int]:
    yield from (days for word, days in _NEAR_DAYS.items() if word in text)
    for number, name in enumerate(WEEKDAYS):
        if name in text:
            ahead = (number - today.weekday()) % 7
            yield from (ahead, ahead + 7) if f"next {name}" in text else (ahead, ahead - 7)
    for count, unit in _SPAN.findall(text):
        days = _DAYS_IN[unit] * (int(count) if count.isdigit() else {"two": 2, "three": 3}.get(count, 1))
        yield from (days, -days)
