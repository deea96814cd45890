"""The few values that an image, a session or a job can have."""

from typing import Literal

Split = Literal["train", "validation", "test"]
SessionState = Literal["waiting", "held", "learned", "excluded"]
USABLE_STATES = ("waiting", "learned")
Signal = Literal["present", "absent", "unknown"]
Exclusion = Literal["empty", "extreme", "operator"]  # why a trial is left out
JobState = Literal["queued", "running", "done", "refused", "failed", "cancelled"]
OPEN_STATES = ("queued", "running")
