"""The few values that an image, a session or a job can have."""

from typing import Literal

Split = Literal["train", "validation", "test"]
SessionState = Literal["waiting", "held", "learned", "excluded"]
USABLE_STATES = ("waiting", "learned")
JobKind = Literal[
    "import", "check", "update", "rank", "inspect", "embed", "report", "repair", "demo", "compare", "index", "search"
]
JobState = Literal["queued", "running", "done", "refused", "failed", "cancelled"]
OPEN_STATES = ("queued", "running")
