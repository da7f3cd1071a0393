"""Parse dates and times of day. The year must come first, since any other order is ambiguous."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

DATE_PATTERN = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)|(\d{4})(\d\d)(\d\d)")
TIME_PATTERN = re.compile(
    r"(?i)[\sT_,]*(?P<hours>\d\d?)(?:[:.h]?(?P<minutes>[0-5]\d)(?:[:.]?(?P<seconds>[0-5]\d)(?:[.,]\d+)?)?)?"
    r"\s*(?:(?P<meridiem>[ap])\.?m\.?)?\s*(?:z|utc|gmt|[a-z]{2,3}t)?(?:[+-]\d\d:?\d\d)?"
)


def parse_date(text: str) -> date | None:
    """Return the date that `text` starts with, or None. The rest of `text` is ignored."""
    match = DATE_PATTERN.match(text)
    try:
        return date(*(int(part) for part in match.groups() if part)) if match else None
    except ValueError:
        return None


def parse_datetime(text: str) -> datetime | None:
    """Return the date and time in `text`, or None if either is invalid. A date alone means midnight."""
    day = parse_date(text)
    if not day:
        return None
    midnight = datetime.combine(day, time())
    if DATE_PATTERN.fullmatch(text):
        return midnight
    time_text = DATE_PATTERN.sub("", text, count=1)
    if ":" in time_text:
        with suppress(ValueError):
            return datetime.fromisoformat(f"{day}{time_text}")  # preserves a UTC offset
    match = TIME_PATTERN.fullmatch(time_text)
    if not match:
        return None
    hours, minutes, seconds = (int(match[group] or 0) for group in ("hours", "minutes", "seconds"))
    meridiem = match["meridiem"]
    if hours > (12 if meridiem else 24):
        return None
    if meridiem:
        hours %= 12
        if meridiem.lower() == "p":
            hours += 12
    return midnight + timedelta(hours=hours, minutes=minutes, seconds=seconds)
