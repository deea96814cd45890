"""Designs, and betas that hold no response to their pictures. Whatever is scored on them must come out at chance."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.scanner import Scan
from voxelkeep import Study

VOXELS = 60


def write_pictures(folder, count, seed=0, prefix="im", base=128, spread=60):
    """Smooth random pictures. Gives their names, and the 48 numbers that each is drawn from."""
    folder.mkdir(parents=True, exist_ok=True)
    features = np.random.default_rng(seed).normal(size=(count, 4, 4, 3))
    names = [f"{prefix}{index:04d}.png" for index in range(count)]
    for name, colours in zip(names, features, strict=True):
        pixels = (base + spread * colours).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).resize((48, 48), Image.Resampling.BICUBIC).save(folder / name)
    return names, features.reshape(count, -1)


def write_kinds(folder, kinds=20, each=20):
    """Pictures of several kinds, each with a colour of its own. Gives their names by kind."""
    colours = np.random.default_rng(0).uniform(40, 215, (kinds, 3))
    return [
        write_pictures(folder, each, seed=100 + kind, prefix=f"kind{kind}_", base=colour, spread=15)[0]
        for kind, colour in enumerate(colours)
    ]


def drifting(random, trials, voxels=VOXELS, runs=5):
    """White noise, plus noise that carries over from trial to trial, a slow walk, and an offset for each run."""
    carried = random.normal(size=(trials, voxels))
    for trial in range(1, trials):
        carried[trial] += 0.8 * carried[trial - 1]
    walk = 0.15 * random.normal(size=(trials, voxels)).cumsum(0)
    offsets = random.normal(size=(runs, voxels))[np.arange(trials) * runs // trials]
    return random.normal(size=(trials, voxels)) + carried + walk + offsets


def add(study, number, betas, names, subject="s1", runs=5, **options):
    """Adds a session of equal runs."""
    folder = study.path.parent
    np.save(folder / "betas.npy", betas)
    rows = [f"{name},{1 + row * runs // len(names)}" for row, name in enumerate(names)]
    (folder / "trials.csv").write_text("\n".join(["image,run", *rows]))
    return study.add_session(subject, number, folder / "betas.npy", folder / "trials.csv", **options)


def learn_despite_doubts(study, **options):
    """Checks and accepts every session, and then updates."""
    for subject in study.status().subjects:
        for session in subject.sessions:
            study.check(subject.id, session.number)
        for number in study.status().subject(subject.id).undecided:
            study.accept(subject.id, number)
    study.update(**options)


@dataclass
class NullStudies:
    """Makes studies of two sessions with no signal, in one of `DESIGNS`."""

    root: Path
    clip: Path

    SCORED = ("white", "drifting", "blocked", "few images", "fixed order", "lead-in images")
    CONFOUNDED = ("fast blocks from series", "cycling categories", "categories by place")
    DESIGNS = SCORED + CONFOUNDED

    def __post_init__(self):
        self._names, _ = write_pictures(self.root / "images", 400)
        self._kinds = write_kinds(self.root / "images")

    def _shown(self, design, random):
        if design == "fixed order":
            return [np.tile(random.choice(self._names, 60, replace=False), 5)] * 2
        if design == "lead-in images":
            shown = random.choice(self._names[2:], (2, 5, 60))
            shown[:, :, :2] = self._names[:2]
            return shown.reshape(2, -1)
        if design == "cycling categories":
            return [np.column_stack([random.permutation(kind) for kind in self._kinds]).ravel() for _ in "12"]
        if design == "categories by place":
            kinds = random.permutation(np.arange(80) % 20)
            return [[random.choice(self._kinds[kind]) for kind in np.tile(kinds, 5)] for _ in "12"]
        if "block" in design:
            return [
                [name for kind in random.permutation(self._kinds) for name in random.permutation(kind)] for _ in "12"
            ]
        if design == "few images":
            few = random.choice(self._names, 40, replace=False)
            return [random.permutation(np.repeat(few, 8)) for _ in "12"]
        return [random.choice(self._names, 300) for _ in "12"]

    @staticmethod
    def _betas(design, random, trials):
        """Two sessions of five runs, with the kind of noise that would deceive the design."""
        if design in ("drifting", "blocked"):
            return [drifting(random, trials) for _ in "12"]
        shared = np.zeros((trials, VOXELS))
        if design in ("fixed order", "categories by place"):
            shared = 0.5 * np.tile(drifting(random, trials // 5), (5, 1))
        if design == "lead-in images":
            shared = np.outer(np.tile(0.5 ** np.arange(trials // 5), 5), 2 * random.normal(size=VOXELS))
        if design == "cycling categories":
            shared = 0.5 * np.outer(np.sin(2 * np.pi * np.arange(trials) / 20), random.normal(size=VOXELS))
        return [shared + random.normal(size=shared.shape) for _ in "12"]

    def study(self, design, seed, path):
        random = np.random.default_rng([seed, self.DESIGNS.index(design)])
        shown = self._shown(design, random)
        images = np.unique(shown)
        path.parent.mkdir(parents=True, exist_ok=True)
        listing = path.parent / "test.txt"
        listing.write_text("\n".join(random.choice(images, len(images) // 5, replace=False)))
        study = Study.create(path, self.root / "images", listing, clip=self.clip)
        for number, (names, betas) in enumerate(zip(shown, self._betas(design, random, len(shown[0])), strict=True), 1):
            if design == "fast blocks from series":
                scan = Scan(np.ones_like(betas), runs=4, spacing=2, jitter=0, duration=1, seed=2 * seed + number)
                study.add_session("s1", number, **scan.write(path.parent / f"func{number}", names, "sub-s1_task-view"))
            else:
                add(study, number, betas, names)
        return study
