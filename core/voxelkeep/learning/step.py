"""What any kind of decoder is given to learn one step, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from voxelkeep.learning.decoders import Decoder
from voxelkeep.learning.device import Device
from voxelkeep.learning.ridge import VoxelProducts
from voxelkeep.learning.state import Checkpoints
from voxelkeep.learning.trials import Lesson
from voxelkeep.recipes import Recipe


@dataclass(frozen=True)
class Learned:
    """A decoder, with what its fit settled on and what the operator should know of it."""

    decoder: Decoder
    chosen: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class ProductsKeeper(Protocol):
    """Carries a subject's X'X from one step to the next."""

    def load(self) -> VoxelProducts: ...

    def save(self, products: VoxelProducts) -> None: ...


@dataclass(frozen=True)
class Step:
    """One learning step, of an update or of a comparison."""

    recipe: Recipe
    lesson: Lesson
    device: Device
    parent: Decoder | None  # None in the first step
    last_chosen: Mapping[str, float]  # what the step before settled on
    guide: Learned | None  # the decoder that the recipe builds on, learned on the same sessions
    checkpoints: Checkpoints
    products: ProductsKeeper
