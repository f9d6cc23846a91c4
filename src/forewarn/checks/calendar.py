"""Parsing dates, in ISO form and in prose."""

import re
from collections.abc import Iterator
from datetime import date, datetime, timedelta

MONTHS = "january february march april may june july august september october november december".split()
WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()

_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in MONTHS) + "|sept"
ISO_DATE = re.compile(r"(?<!\d)(\d{4})-(\d\d)-(\d\d)(?:[Tt ](\d\d):(\d\d))?")
NAMED_DATE = re.compile(
    rf"\b(?:(?P<month>{_MONTH})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?"
    rf"|(?P<day_first>\d\d?)(?:st|nd|rd|th)? (?:of )?(?P<month_last>{_MONTH}))\b(?:,? (?P<year>\d{{4}}))?",
    re.IGNORECASE,
)
_SLASHED = re.compile(
    r"(?<![\d/])(\d\d?|\d{4})/(\d\d?)/(\d{4}|\d\d?)(?![\d/])"
    r"(?:,?[ T](\d\d?):(\d\d)(:\d\d)?(?: ?([AP])M)?)?",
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


def written_moment(text: str) -> datetime | None:
    return moment_of(iso_dates(text))


def iso_dates(text: str, day_first: bool = False) -> str:
    """With each full date in ISO form. 03/04/2031 is in March unless `day_first`."""

    def slashed(found: re.Match[str]) -> str:
        month, day, year, hour, minute, second, half = found.groups()
        if len(month) == 4:
            year, month, day = month, day, year
        elif len(year) < 4:
            return found[0]
        elif int(month) > 12 or (day_first and int(day) <= 12):
            month, day = day, month
        hours = int(hour) % 12 + 12 * (half in "Pp") if half else hour
        return f"{year}-{month:0>2}-{day:0>2}" + (f" {hours:0>2}:{minute}{second or ''}" if hour else "")

    if ", 20" in text or ", 19" in text:
        text = NAMED_DATE.sub(lambda found: str(named_date(found, 0) or found[0]), text)
    return _SLASHED.sub(slashed, text) if "/20" in text or "/19" in text or text[4:5] == "/" else text


def puts_day_first(text: str) -> bool:
    dates = _SLASHED.findall(text) if "/20" in text else ()
    return any(12 < int(first) <= 31 and len(year) == 4 for first, _, year, *_ in dates)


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
        near = iso_dates(text[cue.end() : cue.end() + 50])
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
