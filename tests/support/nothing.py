"""Designs, and betas that hold no response to their pictures. Whatever is scored on them must come out at chance."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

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

    DESIGNS = ("white", "drifting", "blocked", "few images")

    def __post_init__(self):
        self._names, _ = write_pictures(self.root / "images", 400)
        self._kinds = write_kinds(self.root / "images")

    def _shown(self, design, random):
        if design == "blocked":
            return [
                [name for kind in random.permutation(self._kinds) for name in random.permutation(kind)] for _ in "12"
            ]
        if design == "few images":
            few = random.choice(self._names, 40, replace=False)
            return [random.permutation(np.repeat(few, 8)) for _ in "12"]
        return [random.choice(self._names, 300) for _ in "12"]

    def study(self, design, seed, path):
        random = np.random.default_rng([seed, self.DESIGNS.index(design)])
        shown = self._shown(design, random)
        images = np.unique(shown)
        path.parent.mkdir(parents=True, exist_ok=True)
        listing = path.parent / "test.txt"
        listing.write_text("\n".join(random.choice(images, len(images) // 5, replace=False)))
        study = Study.create(path, self.root / "images", listing, clip=self.clip)
        for number, names in enumerate(shown, 1):
            has_drift = design in ("drifting", "blocked")
            add(
                study,
                number,
                drifting(random, len(names)) if has_drift else random.normal(size=(len(names), VOXELS)),
                names,
            )
        return study
