"""Numbers, lists and settings, as people type them and as messages word them."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from voxelkeep.errors import InputError

SESSION_LABEL = re.compile(r"(?<![a-z0-9])ses-([a-z0-9+]+)", re.IGNORECASE)  # as BIDS writes it
# One number, or the first and the last of a range.
_SPAN = re.compile(r"\s*(\d{1,6})\s*(?:[-–]\s*(\d{1,6})\s*)?")
_HOW_TO_TYPE = "Give the numbers like this: 3, 7-9."


def comma_separated(text: str) -> list[str]:
    """Splits a list of names at its commas. Extra spaces and empty entries go."""
    names = [" ".join(part.split()) for part in text.split(",")]
    return [name for name in names if name]


def parse_numbers(text: str) -> list[int]:
    """Reads "3, 7-9" as [3, 7, 8, 9]."""
    spans = []
    for entry in re.split("[,;]", text):
        match = _SPAN.fullmatch(entry)
        if not match:
            raise InputError("invalid_argument", _HOW_TO_TYPE)
        first = int(match[1])
        last = int(match[2]) if match[2] else first
        if last < first:
            raise InputError("invalid_argument", _HOW_TO_TYPE)
        spans.append(range(first, last + 1))
    return [number for span in spans for number in span]


def bare_id(subject: str) -> str:
    """Reduces a subject's id to what tells it from others: sub-03, subj3 and S03 are all 3."""
    plain = re.sub(r"[\W_]", "", subject.casefold())
    return re.sub(r"^(?:subject|subj|sub|s|p)?0*(?=\d)|^sub(?=\D)", "", plain)


def pairs(texts: Iterable[str] | None) -> dict[str, str]:
    """Reads texts of the form NAME=VALUE, and refuses any other."""
    values = {}
    for text in texts or ():
        if "=" not in text:
            raise InputError("invalid_argument", f"'{text}' should be written as NAME=VALUE.")
        name, value = text.split("=", 1)
        values[name] = value
    return values


def parse_setting(text: str) -> Any:
    """Reads a setting's value: nothing, a number, a list or a word."""
    try:
        return json.loads(text.strip() or "null")
    except ValueError:
        return text.strip()


def parse_changes(*texts: str) -> dict[str, Any]:
    """Reads changes to settings, such as `width=64 stages=[[8, 1]]`."""
    parts = [part for text in texts for part in re.split(r"[\s,;]+(?=\w+=)", text.strip()) if part]
    return {name: parse_setting(value) for name, value in pairs(parts).items()}


def counted(count: int, noun: str) -> str:
    """Words a count: 1 trial, 2 trials."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def with_label(number: int, label: str | None) -> str:
    """Words a session's number, with its label if that says more: 3, or 3 (test01)."""
    if not label or label.lstrip("0") == str(number):
        return str(number)
    return f"{number} ({label})"


def earlier_or_later(seconds: float) -> str:
    """Words a shift in time: 2.5 s earlier."""
    return f"{abs(seconds):g} s {'later' if seconds > 0 else 'earlier'}"


def ranges(numbers: Sequence[int]) -> str:
    """Words numbers as ranges: 1–3, 5."""
    spans: list[list[int]] = []
    for number in sorted(numbers):
        if spans and number == spans[-1][-1] + 1:
            spans[-1].append(number)
        else:
            spans.append([number])
    return ", ".join(str(span[0]) if len(span) == 1 else f"{span[0]}–{span[-1]}" for span in spans)


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Words things by their numbers: run 2, runs 1–3, 5."""
    if len(numbers) == 1:
        return f"{noun} {numbers[0]}"
    return f"{noun}s {ranges(numbers)}"


def all_of(phrases: Iterable[str]) -> str:
    """Lists one or more phrases for a sentence: "a, b and c"."""
    *first, last = phrases
    return f"{', '.join(first)} and {last}" if first else last


def some(items: Iterable[object], most: int = 5) -> str:
    """Lists the first few items for a message, and counts the rest: "a, b and 3 more"."""
    texts = [str(item) for item in items]
    listed = ", ".join(texts[:most])
    if len(texts) > most:
        return f"{listed} and {len(texts) - most:,} more"
    return listed


def natural_key(path: Path | str) -> list[tuple[str, int]]:
    """Returns a sort key that ignores case and compares digits as numbers, so that run 2 comes before run 10."""
    pieces = re.findall(r"(\D*)(\d*)", str(path).casefold())
    return [(text, int(digits or -1)) for text, digits in pieces]
