"""The few values that an image, a session or a job can have."""

from typing import Literal

Split = Literal["train", "validation", "test"]
SessionState = Literal["waiting", "held", "learned", "excluded"]
USABLE_STATES = ("waiting", "learned")
Signal = Literal["present", "absent", "unknown"]
# The reasons for which Voxelkeep itself leaves a trial out. Any other is an operator's.
NO_DATA = "no data"
EXTREME = "extreme betas"
AUTOMATIC_REASONS = (NO_DATA, EXTREME)
JobState = Literal["queued", "running", "done", "refused", "failed", "cancelled"]
OPEN_STATES = ("queued", "running")
