"""Settings and lists as people type them."""

import json
import re
from collections.abc import Iterable
from typing import Any

from voxelkeep.errors import InputError


def comma_separated(text: str) -> list[str]:
    return [name for part in text.split(",") if (name := " ".join(part.split()))]


def pairs(texts: Iterable[str] | None) -> dict[str, str]:
    if malformed := [text for text in texts or () if "=" not in text]:
        raise InputError(f"'{malformed[0]}' should be written NAME=VALUE.")
    return dict(text.split("=", 1) for text in texts or ())


def parse_setting(text: str) -> Any:
    """Nothing, a number, a list or a word."""
    try:
        return json.loads(text.strip() or "null")
    except ValueError:
        return text.strip()


def parse_changes(*texts: str) -> dict[str, Any]:
    """`width=64 stages=[[8, 1]]`"""
    parts = [part for text in texts for part in re.split(r"[\s,;]+(?=\w+=)", text.strip()) if part]
    return {name: parse_setting(value) for name, value in pairs(parts).items()}
