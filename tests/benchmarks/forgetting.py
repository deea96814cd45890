"""DCL, AFM and their rivals where there is something to forget, on real vertices and in simulation.

Each session shows another kind of picture, the voxels drift, and two sessions are inattentive. Every protection gets
the weight that does best on validation images, from the same list. Test images are scored once, with that weight.
"""

import csv
import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from PIL import Image

from tests.benchmarks.measuring import print_row
from tests.benchmarks.real import VERTEX_SUBJECTS, nsd_folder, vertex_rows
from tests.support.training_data import fit_linear
from voxelkeep.display import wording
from voxelkeep.learning.data import TrainingData, TrainingSession, Trials
from voxelkeep.learning.device import choose_device
from voxelkeep.learning.networks.training import train_network
from voxelkeep.learning.preprocessing import z_score
from voxelkeep.learning.recipes import named_recipe
from voxelkeep.metrics.ranking import brain_to_image
from voxelkeep.metrics.retrieval import estimate
from voxelkeep.qc.behaviour import dcl_weight
from voxelkeep.simulation.participant import simulate_sessions
from voxelkeep.vision.clip import Clip

_WEIGHTS = (0.1, 1, 10, 100, 1000, 10_000)
_DCL = {"weighting": "responses"}
_METHODS = {
    "none": {},
    "DCL": _DCL,
    "AFM": {"protection": "afm"},
    "DCL and AFM": {"protection": "afm"} | _DCL,
    "L2": {"protection": "l2"},
    "LwF": {"protection": "lwf"},
    "PLOP": {"protection": "plop"},
    "rehearsal": {"rehearsal": 0.1},
    "rehearsal and DCL": {"rehearsal": 0.1} | _DCL,
}
_ABLATION = {name: _METHODS[name] for name in ("none", "DCL", "AFM", "DCL and AFM")}
_NO_REPLAY = {"replay": 0.0, "generative_replay": 0}
_SIMULATED_SESSIONS = (330, 150, 100, 100, 70)  # images, about as the real kinds have
_SESSIONS = 5
_SESSION_OF_KIND = {"person": 0, "animal": 1, "vehicle": 2, "outdoor": 2, "kitchen": 3, "food": 3}  # the rest are last
_INATTENTIVE = (2, 4)
_SIGNAL_WHEN_INATTENTIVE = 0.5
_DRIFT_DEGREES = 12  # a session


@dataclass(frozen=True, eq=False)
class _Course:
    """One participant's sessions. Of every five images, one is for testing and one for validation."""

    sessions: list[Trials]
    targets: torch.Tensor

    def training_data(self, first, last):
        training = []
        for index, trials in enumerate(self.sessions[: last + 1]):
            own = trials[trials.images % 5 > 1]
            accuracy = 0.55 if index in _INATTENTIVE else 0.9
            training.append(TrainingSession(own.images, dcl_weight(accuracy), own.betas.detach))
        no_validation = self.sessions[0][:0]
        return TrainingData(
            training[:first], training[first:], no_validation, self.targets, torch.arange(len(self.targets))
        )

    def hits(self, decoder, remainder):
        """Each session's two-way hits on its test (0) or validation (1) trials, among all such images."""
        groups = [trials[trials.images % 5 == remainder] for trials in self.sessions]
        trials = Trials.join(groups)
        images, shown = trials.images.unique(return_inverse=True)
        scores = decoder.embed_trials(trials.betas) @ decoder.embed_images(self.targets[images]).T
        return np.split(brain_to_image(scores, shown).hits(pool=2), np.cumsum([len(group) for group in groups[:-1]]))

    def test_images(self, sessions):
        images = Trials.join(self.sessions[:sessions]).images
        return images[images % 5 == 0].numpy()


def _spoiled(betas, images, kinds, targets, seed):
    """Sorts trials into sessions by the kinds of their images, and lays drift and inattention over them."""
    generator = torch.Generator().manual_seed(seed)
    betas = z_score(betas, images % 5 > 0).float()
    other_voxels = torch.randperm(betas.shape[1], generator=generator)
    sessions = []
    for index in range(_SESSIONS):
        is_own = kinds[images] == index
        values = betas[is_own]
        angle = math.radians(_DRIFT_DEGREES * index)
        values = math.cos(angle) * values + math.sin(angle) * values[:, other_voxels]
        if index in _INATTENTIVE:
            # The rest is a mixture of other trials, so it looks like them and says nothing of this image.
            others = betas[images % 5 > 1]
            noise = torch.randn(len(values), len(others), generator=generator) @ others / len(others) ** 0.5
            values = _SIGNAL_WHEN_INATTENTIVE * values + math.sqrt(1 - _SIGNAL_WHEN_INATTENTIVE**2) * noise
        sessions.append(Trials(z_score(values, images[is_own] % 5 > 0), images[is_own]))
    return _Course(sessions, targets)


def _real_courses(nsd):
    with (nsd / "categories.csv").open() as table:
        kind_of = {row["image"]: row["supercategory"] for row in csv.DictReader(table)}
    names = sorted(kind_of)
    kinds = torch.tensor([_SESSION_OF_KIND.get(kind_of[name], _SESSIONS - 1) for name in names])
    clip = Clip("ViT-B/32", choose_device().torch)
    batches = [names[start : start + 50] for start in range(0, len(names), 50)]
    targets = torch.cat(
        [clip.targets([Image.open(nsd / "images" / name) for name in batch])["class"] for batch in batches]
    )

    courses = []
    for seed, subject in enumerate(VERTEX_SUBJECTS):
        rows = vertex_rows(nsd, subject)
        images = torch.tensor([names.index(name) for name in rows.images])
        courses.append(_spoiled(torch.from_numpy(rows.betas).float(), images, kinds, targets.clone(), seed))
    return courses


def _simulated_courses():
    """Each kind of picture has its own centre, and varies most in eight features of its own."""
    random = np.random.default_rng(0)
    kinds = torch.arange(_SESSIONS).repeat_interleave(torch.tensor(_SIMULATED_SESSIONS))
    centres = random.standard_normal((_SESSIONS, 40), dtype=np.float32)
    spreads = np.where(np.arange(40) // 8 == np.arange(_SESSIONS)[:, None], 1, 0.3).astype(np.float32)
    features = centres[kinds] + spreads[kinds] * random.standard_normal((len(kinds), 40), dtype=np.float32)
    targets = features @ random.standard_normal((40, 512), dtype=np.float32)
    targets = (targets + 2 * random.standard_normal(targets.shape, dtype=np.float32))[:, None]
    courses = []
    for seed in range(3):
        (session,) = simulate_sessions(features, voxels=500, sessions=1, trials=3 * len(kinds), signal=0.35, seed=seed)
        _, first_showings = np.unique(session.images, return_index=True)
        betas = torch.from_numpy(session.betas[first_showings])
        courses.append(_spoiled(betas, torch.arange(len(kinds)), kinds, torch.from_numpy(targets), seed))
    return courses


def _recipe(base, **changes):
    """A built-in recipe for the MLP, with neither DCL nor a protection unless `changes` give them."""
    sizes = {"width": 256, "epochs": 25} if base == "published" else {}
    return named_recipe(base, "mlp", sizes | {"weighting": "none", "protection": "none"} | changes)


@cache
def _guide(course, first, last):
    return fit_linear(course.training_data(first, last), choose_device())


@cache
def _step(course, recipe, index):
    """The version after a session. Recipes that differ only in how they keep the past share their first."""
    if index == 0:
        acting = recipe.model_copy(update={"protection": "none", "protection_weight": 0.0, "replay": 0.0})
        if acting != recipe:
            return _step(course, acting, 0)
    parent = _step(course, recipe, index - 1) if index else None
    guide = _guide(course, index, index) if recipe.teacher_recipe else None
    return train_network(course.training_data(index, index), recipe, choose_device(), parent, guide)


def _lines(courses, recipe):
    """For each course, the decoder after each session."""
    return [[_step(course, recipe, index).decoder for index in range(_SESSIONS)] for course in courses]


def _on_validation(courses, lines):
    return np.mean(
        [np.concatenate(course.hits(line[-1], 1)).mean() for course, line in zip(courses, lines, strict=True)]
    )


def _tuned(courses, changes):
    """The weight that ends best on validation for the published recipe, and each course's line with it."""
    weights = _WEIGHTS if "protection" in changes else (0,)
    lines = {weight: _lines(courses, _recipe("published", **changes, protection_weight=weight)) for weight in weights}
    best = max(weights, key=lambda weight: _on_validation(courses, lines[weight]))
    return best, lines[best]


def _final_hits(courses, decoders):
    return np.array([np.concatenate(course.hits(last, 0)) for course, last in zip(courses, decoders, strict=True)])


def _backward_transfer(courses, lines):
    changes = []
    for course, line in zip(courses, lines, strict=True):
        first = [course.hits(decoder, 0)[index] for index, decoder in enumerate(line[:-1])]
        changes.append(np.concatenate(course.hits(line[-1], 0)[:-1]) - np.concatenate(first))
    return estimate(np.array(changes), courses[0].test_images(_SESSIONS - 1))


def _trial(title, courses):
    images = courses[0].test_images(_SESSIONS)
    print_row(title, "weight", "two-way", "minus none", "backward transfer")
    unprotected = None

    def report(name, weight, decoders, transfer=None):
        hits = _final_hits(courses, decoders)
        change = None if unprotected is None else estimate(hits - unprotected, images)
        print_row(name, weight or "", wording.percent(hits.mean()), wording.points(change), wording.points(transfer))
        return hits

    with_replay = {f"{name}, with replay": changes | {"replay": 0.75} for name, changes in _ABLATION.items()}
    for name, changes in (_METHODS | with_replay).items():
        weight, lines = _tuned(courses, changes)
        hits = report(name, weight, [line[-1] for line in lines], _backward_transfer(courses, lines))
        if name == "none":
            unprotected = hits

    device = choose_device()
    lessons = [course.training_data(0, _SESSIONS - 1) for course in courses]
    for name, changes in (("all at once", {}), ("all at once with DCL", _DCL)):
        report(
            name,
            None,
            [
                train_network(training_data, _recipe("published", **changes), device).decoder
                for training_data in lessons
            ],
        )
    lines = [[_guide(course, index, index).decoder for index in range(_SESSIONS)] for course in courses]
    report("linear", None, [line[-1] for line in lines], _backward_transfer(courses, lines))

    for way, replay in (("without replay", _NO_REPLAY), ("with replay", {})):
        unprotected = None
        for name, changes in _ABLATION.items():
            lines = _lines(courses, _recipe("mlp", **changes, **replay))
            hits = report(
                f"default, {way}: {name}", None, [line[-1] for line in lines], _backward_transfer(courses, lines)
            )
            if name == "none":
                unprotected = hits
        by_weight = {
            weight: _on_validation(
                courses, _lines(courses, _recipe("mlp", **_METHODS["DCL and AFM"], **replay, protection_weight=weight))
            )
            for weight in _WEIGHTS
        }
        print_row(
            f"default, {way}: validation by AFM's weight", *(f"{key}: {value:.1%}" for key, value in by_weight.items())
        )
    print()
    _step.cache_clear()


def main(folder):
    if nsd := nsd_folder():
        _trial("real vertices", _real_courses(nsd))
    _trial("simulated", _simulated_courses())
