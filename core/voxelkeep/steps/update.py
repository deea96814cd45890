"""One update: a version plus new sessions gives the next version's files."""

import time
from dataclasses import dataclass, field
from importlib.metadata import version as installed_version

import safetensors.torch

from voxelkeep.facts import VersionFacts
from voxelkeep.learning.decoders import Decoder, LinearDecoder, NetworkDecoder
from voxelkeep.learning.device import Device
from voxelkeep.learning.linear import fit_linear
from voxelkeep.learning.training import train_network
from voxelkeep.learning.trials import Lesson
from voxelkeep.progress import Progress
from voxelkeep.recipes import DIRECTIONS, LinearRecipe, NetworkRecipe
from voxelkeep.scoring.accuracy import paired_change, score
from voxelkeep.scoring.scores import judge
from voxelkeep.steps.checkpoints import CheckpointFile
from voxelkeep.steps.evaluation import rank_test_trials, validation_ranks
from voxelkeep.steps.loading import Loader
from voxelkeep.steps.products_cache import read_products, write_products
from voxelkeep.steps.specs import UpdateResult, UpdateSpec
from voxelkeep.store.files import StudyFiles


@dataclass(frozen=True)
class _Learned:
    decoder: Decoder
    chosen: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Learner:
    loader: Loader
    spec: UpdateSpec
    lesson: Lesson
    device: Device

    def linear(self, recipe: LinearRecipe, progress: Progress) -> _Learned:
        cache = self.loader.files.own_name(f"{self.spec.cache}/voxel-products")
        products = read_products(self.loader.files.path(cache))
        summed = list(products.sessions)
        last_penalty = self.spec.parent.facts.chosen.get("penalty") if self.spec.parent else None
        fit = fit_linear(self.lesson, recipe, self.device.for_algebra, products, last_penalty, progress)
        if products.sessions != summed:
            write_products(self.loader.files, cache, products)
        notes = []
        if fit.voxels_used < self.lesson.voxels:
            notes.append(
                f"Voxels and trials were both too many to solve for, so the {fit.voxels_used:,} most informative "
                f"of {self.lesson.voxels:,} voxels were used, as judged on training trials."
            )
        return _Learned(fit.decoder, {"penalty": fit.penalty, "whitening": fit.whitening, "trust": fit.trust}, notes)

    def network(self, recipe: NetworkRecipe, parent: Decoder | None, progress: Progress) -> _Learned:
        guide = None
        if self.spec.guide:
            guide = _Learned(self.loader.decoder(self.spec.guide, self.device), {}, self.spec.guide.facts.notes)
        elif recipe.guide != "none":
            guide = self.linear(LinearRecipe(target=recipe.target), progress.part(0, 0.4))
            progress = progress.part(0.4, 1)
        linear = guide.decoder if guide else None
        assert isinstance(linear, LinearDecoder | None) and isinstance(parent, NetworkDecoder | None)
        checkpoints = CheckpointFile(self.loader.files, self.spec.cache, self.spec.model_dump_json(), self.device)
        fit = train_network(self.lesson, recipe, self.device, parent, linear, progress, checkpoints)
        checkpoints.discard()
        chosen = {"epoch": fit.kept_epoch, "batch_size": fit.batch_size, "loss": fit.losses[fit.kept_epoch - 1]}
        notes = list(guide.notes) if guide else []
        if fit.batch_size < recipe.batch_size:
            notes.append(f"Batches were cut to {fit.batch_size} trials to fit in memory.")
        if fit.new_trials < (offered := sum(map(len, self.lesson.new))):
            notes.append(
                f"A sample of {fit.new_trials:,} of the {offered:,} new trials was trained on, to fit in memory."
            )
        return _Learned(fit.decoder, (guide.chosen if guide else {}) | chosen, notes)


def run_update(files: StudyFiles, spec: UpdateSpec, device: Device, progress: Progress) -> UpdateResult:
    started = time.monotonic()
    progress("reading sessions", 0, device=device.name)
    loader = Loader(files, spec.material)
    lesson, test = loader.lesson(spec.new_sessions, progress.part(0, 0.1))
    parent = loader.decoder(spec.parent, device) if spec.parent else None
    learner = _Learner(loader, spec, lesson, device)
    if parent and spec.parent and not any(map(len, lesson.new)):
        learned = _Learned(
            parent, spec.parent.facts.chosen, ["There was nothing to learn, so the weights are its parent's."]
        )
    elif isinstance(spec.recipe, LinearRecipe):
        learned = learner.linear(spec.recipe, progress.part(0.1, 0.9))
    else:
        learned = learner.network(spec.recipe, parent, progress.part(0.1, 0.9))

    progress("scoring", 0.9)
    decoder = learned.decoder.to(device.torch)
    validation = validation_ranks(decoder, lesson.validation, lesson.targets)
    change = paired_change(validation_ranks(parent, lesson.validation, lesson.targets), validation) if parent else None
    rankings = rank_test_trials(decoder, loader, test, spec.pool)
    overall = {direction: score(rankings.ranks(direction)) for direction in DIRECTIONS}
    by_session = {
        session.id: {
            direction: score(rankings.ranks(direction)[rankings.session == session.id], whole.pool) if whole else None
            for direction, whole in overall.items()
        }
        for session in spec.material.sessions
    }

    progress("saving", 0.97)
    weights = {name: value.cpu().contiguous() for name, value in decoder.state_dict().items()}
    weights_path = files.write(f"{spec.folder}/weights", ".safetensors", safetensors.torch.save(weights))
    rankings_path = files.write(f"{spec.folder}/rankings", ".npz", rankings.to_bytes())
    facts = VersionFacts(
        test_trials=len(rankings.rank),
        test=overall,
        averaged=score(rankings.averaged()),
        validation=score(validation),
        change=change,
        verdict=judge(change, len(validation)) if parent else "first",
        device=device.name,
        seconds=time.monotonic() - started,
        chosen=learned.chosen,
        notes=learned.notes,
        software={name: installed_version(name) for name in ("voxelkeep", "torch", "open_clip_torch")},
    )
    return UpdateResult(weights=weights_path, rankings=rankings_path, facts=facts, by_session=by_session)
