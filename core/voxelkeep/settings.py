"""A study's settings, and what is said when a session is handed over."""

from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from voxelkeep.errors import InputError
from voxelkeep.recipes import Encoder, explain

CLIP_MODELS = {
    "ViT-B/32": "ViT-B-32-quickgelu",
    "ViT-B/16": "ViT-B-16-quickgelu",
    "ViT-L/14": "ViT-L-14-quickgelu",
}
DEFAULT_CLIP = "ViT-B/32"
Layout = Literal["trials,voxels", "voxels,trials", "x,y,z,trials", "trials,x,y,z", "trials,z,y,x"]
Split = Literal["train", "validation", "test"]
SessionState = Literal["waiting", "held", "learned", "excluded"]
JobKind = Literal[
    "import", "check", "update", "rank", "inspect", "embed", "report", "repair", "demo", "compare", "index", "search"
]
JobState = Literal["queued", "running", "done", "refused", "failed", "cancelled"]
OPEN_STATES = ("queued", "running")

# These go into a batch script, and a study may be someone else's.
_SLURM_NAME = r"^[A-Za-z0-9_.,+@-]*$"


def check_name(name: str) -> str:
    name = name.strip()
    if not name.strip(".") or len(name) > 64 or not name.isprintable() or "/" in name or "\\" in name:
        raise InputError(f"{name!r} cannot be a name. Use 1 to 64 printable characters, without / or \\.")
    return name


Name = Annotated[str, AfterValidator(check_name)]
# A job runs in another process, and so in another folder.
OnePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Paths = Annotated[
    tuple[OnePath, ...], BeforeValidator(lambda paths: [paths] if isinstance(paths, str | Path) else paths or ())
]


class Columns(BaseModel, frozen=True, extra="forbid"):
    """Which column of a trial table holds what."""

    image: str = Field(title="Image", description="The file shown.")
    correct: str | None = Field(None, title="Correct", description="1 if the response was right, else 0.")
    press: str | None = Field(None, title="Press", description="The key or its time; empty if none.")
    old: str | None = Field(None, title="Shown before", description="1 if the image was a repeat.")
    run: str | None = Field(None, title="Run", description="The run's number.")
    session: str | None = Field(None, title="Session", description="For a table of many sessions.")


class Settings(BaseModel, frozen=True, extra="forbid"):
    images: str = Field(description="The stimulus folder or NSD's stimulus file; relative if in the study.")
    encoder: Encoder = "mlp"
    recipe: Literal["default", "published"] = "default"
    clip: str = Field(DEFAULT_CLIP, description="One of the models on offer, or a folder of weights.")
    test_images_listed: bool = False
    simulated: bool = False
    columns: tuple[Columns, ...] = Field((), description="Mappings that the operator made, newest first.")
    inbox: str = "inbox"
    inbox_updates: bool = False
    inbox_reports: bool = False
    inbox_skips_missing_images: bool = False
    cluster: Literal["none", "slurm"] = Field("none", description="Where updates and comparisons train.")
    slurm_partition: str = Field("", title="Partition", pattern=_SLURM_NAME)
    slurm_account: str = Field("", title="Account", pattern=_SLURM_NAME)
    slurm_gpus: int = Field(1, title="GPUs", ge=0, le=1, description="A task trains on one.")
    slurm_cpus: int = Field(4, title="CPU cores", ge=1, le=256)
    slurm_memory_gb: int = Field(32, title="Memory (GB)", ge=1, le=4096)
    slurm_minutes: int = Field(120, title="Time limit (minutes)", ge=5, le=100_000)


class Handover(BaseModel, frozen=True, extra="forbid"):
    """One session's files, and what the operator says about them."""

    subject: Name
    number: int = Field(ge=1, le=1_000_000)
    betas: Paths = Field(min_length=1)
    trials: Paths = Field(min_length=1)
    mask: Paths = ()
    labels: tuple[str, ...] = ()
    confounds: Paths = ()
    columns: Columns | None = None
    array: str | None = None
    layout: Layout | None = None
    scan_date: date | None = None
    notes: str = ""
    skip_missing_images: bool = False
    replace: bool = False


class GallerySource(BaseModel, frozen=True, extra="forbid"):
    name: Name
    images: OnePath | None = None
    embeddings: OnePath | None = None
    names: OnePath | None = None

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not (self.embeddings or (self.images and not self.names)):
            raise InputError("Give a folder of images, or a file of embeddings with its list of names.")
        return self


_Model = TypeVar("_Model", bound=BaseModel)


def validated(kind: type[_Model], **values: Any) -> _Model:
    try:
        return kind(**values)
    except ValidationError as error:
        raise InputError(explain(error)) from error
