"""Settings and lists as people type them."""

import json
import re
from collections.abc import Iterable
from typing import Any

from voxelkeep.errors import InputError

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
            raise InputError(_HOW_TO_TYPE)
        first = int(match[1])
        last = int(match[2]) if match[2] else first
        if last < first:
            raise InputError(_HOW_TO_TYPE)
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
            raise InputError(f"'{text}' should be written NAME=VALUE.")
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
