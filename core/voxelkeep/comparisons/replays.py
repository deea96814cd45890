"""Turns a comparison's arms into replays, and orders them so that nothing is trained twice."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from voxelkeep.comparisons.arms import Arm
from voxelkeep.recipes import NetworkRecipe
from voxelkeep.tasks.replay import data_key, guide_spec, step_keys
from voxelkeep.tasks.specs import ReplaySpec, ReplayStep, TaskData


class Replay(NamedTuple):
    """One arm under one seed, or a part of it that others need too."""

    name: str  # for progress, and for a failure
    spec: ReplaySpec

    @property
    def size(self) -> int:
        """The number of sessions that it learns, as a measure of its work."""
        return sum(len(step.new) for step in self.spec.steps)


def _replay_steps(arm: Arm, session_ids: Mapping[int, int]) -> list[ReplayStep]:
    """Says which sessions each step builds on, learns and is scored on."""
    steps = []
    past: list[int] = []
    for numbers in arm.steps:
        added = [session_ids[number] for number in numbers]
        earlier = past if arm.training == "continued" else []
        new = past + added if arm.training == "joint" else added
        scored = list(session_ids.values()) if arm.scored_on_all else earlier + new
        steps.append(ReplayStep(earlier=earlier, new=new, scored=scored))
        past = past + added
    return steps


def replays_of(
    arm: Arm, seeds: int, data: TaskData, session_ids: Mapping[int, int], pool: list[int], folder: str
) -> list[Replay]:
    """Makes an arm's replay for each seed. `session_ids` are by the sessions' numbers.

    Only a network has a seed, so the specs of any other decoder are all alike.
    """
    if arm.columns:
        data = data.model_copy(update={"columns": arm.columns, "voxels": len(arm.columns)})
    key = data_key(data)
    steps = _replay_steps(arm, session_ids)

    replays = []
    for seed in range(seeds):
        recipe = arm.recipe
        if isinstance(recipe, NetworkRecipe):
            recipe = recipe.model_copy(update={"seed": recipe.seed + seed})
        spec = ReplaySpec(data=data, data_key=key, recipe=recipe, steps=steps, pool=pool, folder=folder)
        replays.append(Replay(f"{arm.label}, seed {seed}", spec))
    return replays


def _distinct(replays: Iterable[Replay]) -> list[Replay]:
    """Keeps the first of any replays that end in the same model by the same steps."""
    by_work: dict[tuple[str, str], Replay] = {}
    for replay in replays:
        last_key = step_keys(replay.spec)[-1]
        by_work.setdefault((last_key, repr(replay.spec.steps)), replay)
    return list(by_work.values())


def _guides(networks: Sequence[Replay]) -> list[Replay]:
    """Gives the replays of the linear decoders that these networks build on."""
    guides = []
    for network in networks:
        if spec := guide_spec(network.spec):
            guides.append(Replay("linear", spec))
    return guides


def _shared_first_steps(networks: Sequence[Replay]) -> list[Replay]:
    """Gives a replay of one step for each first step that several of these networks have in common."""
    first_keys = [step_keys(network.spec)[0] for network in networks]
    uses = Counter(first_keys)
    shared = []
    for network, key in zip(networks, first_keys, strict=True):
        if uses[key] > 1:
            first_step_alone = network.spec.model_copy(update={"steps": network.spec.steps[:1]})
            shared.append(Replay(network.name, first_step_alone))
    return _distinct(shared)


def in_stages(replays: Sequence[Replay]) -> list[list[Replay]]:
    """Sorts replays into stages: the linear decoders, then shared first steps, then the networks in full.

    What several replays need comes before them, so that it is trained once even where they run side by side.
    """
    networks = _distinct(replay for replay in replays if isinstance(replay.spec.recipe, NetworkRecipe))
    linear = [replay for replay in replays if not isinstance(replay.spec.recipe, NetworkRecipe)]
    linear_and_guides = _distinct(linear + _guides(networks))
    return [linear_and_guides, _shared_first_steps(networks), networks]
