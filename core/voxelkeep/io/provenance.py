"""Where a session's betas came from, and how they were fitted."""

from pydantic import BaseModel

from voxelkeep.errors import Fix
from voxelkeep.qc.results import Misalignment


class RunFit(BaseModel, frozen=True):
    """How one run's time series was sampled, and how well it was fitted."""

    volumes: int
    repetition_time: float
    start_time: float  # seconds from the start of a volume to the moment that it stands for
    censored_volumes: int
    tsnr: float | None  # of the typical voxel. None if the series came without its mean
    explained: float  # the share of the variance, in the tenth of the voxels that are fitted best
    noise: float  # as a multiple of the typical run's
    best_shift: float | None  # seconds, if its events fit clearly better there than where the other runs' do
    misalignment: Misalignment | None = None  # if its mean image does not line up with the other runs'


class GlmRecord(BaseModel, frozen=True):
    """How Voxelkeep made a session's betas from its time series."""

    software: str  # Voxelkeep's version
    runs: dict[int, RunFit]
    noise_components: int
    confounds: list[str]
    other_events: list[str]  # the kinds that were modelled beside the images
    shift_events: float  # seconds by which the operator moved the events
    best_shift: float | None  # further seconds at which they fit best, if that can be told
    is_timing_off: bool


class Imported(BaseModel, frozen=True):
    """Where a session came from, and what was noticed while it was read."""

    sources: list[tuple[str, str]]  # each file's name and SHA-256
    notes: list[str]
    fixes_by_note: dict[str, tuple[Fix, ...]] = {}  # for the notes that suggest an option
    motion: dict[int, tuple[float, float]]  # by run: mean and largest framewise displacement
    # What the files' names and folders say.
    named_subjects: list[str] = []
    named_numbers: list[int] = []
    label: str | None = None  # the session's, as in ses-train01
    space: str | None = None  # as fMRIPrep names it
    stated_session: int | None = None  # by the table
    is_fixed: bool = False  # Its rows have since been paired with other betas than the files pair them with.
    fitting: GlmRecord | None = None  # None for betas that were fitted elsewhere
