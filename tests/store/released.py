"""Makes the fixture of today's study format, once, when that format is new: `python -m tests.store.released`."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np

from tests.support.lab import Lab, exported, write_tiny_clip
from voxelkeep.store.database import FORMAT

FIXTURES = Path(__file__).with_name("released_formats")


def contents(study):
    """What must come out of the fixture in every later release."""
    subject = study.status().subjects[0]
    return {
        "sessions": [
            [
                s.number,
                s.state,
                s.used_trials,
                s.weight,
                s.notes,
                float(exported(study, s.number)["betas"].astype(float).sum()),
            ]
            for s in subject.sessions
        ],
        "models": [
            [m.name, m.active_version, [[v.parent, v.sessions, v.brain_to_image.two_way] for v in m.versions]]
            for m in subject.models
        ],
        "galleries": [[gallery.name, gallery.size] for gallery in study.galleries()],
        "compared": [
            [arm.label, arm.outcome["brain_to_image"].two_way.value]
            for entry in study.comparisons("s1")
            for arm in study.comparison(entry.id).arms
        ],
        # Training trials, so that the stored weights and targets are run.
        "retrieved": [[match.image for match in study.retrieve("s1", 1, 2, 2, m.name).top] for m in subject.models],
    }


if __name__ == "__main__":
    os.environ["LOGNAME"] = "operator"
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "study")
        lab = Lab(root, write_tiny_clip(root / "clip"), image_count=30, voxels=8, session_count=4, trials=24)
        study = lab.study(root, simulated=True, encoder="dft")
        lab.add(study, 1, 2, 3, notes="Simulated.")
        study.exclude("s1", 2, "An example.", runs=[1])
        study.create_model("s1", "mlp", "mlp", {"width": 8})
        study.update()
        study.prune(keep=2)
        study.compare("s1", protocol="2,1", methods=["linear", "brain width=8 epochs=1"], seeds=1)
        np.save(Path(folder, "tokens.npy"), np.eye(32)[:3])
        study.add_gallery("three", embeddings=Path(folder, "tokens.npy"))
        lab.add(study, 4)
        expected = contents(study)
        for extra in (lab.clip, lab.images):
            extra.rename(Path(folder, extra.name))
        FIXTURES.mkdir(exist_ok=True)
        (FIXTURES / f"format-{FORMAT}.zip").unlink(missing_ok=True)
        study.backup(FIXTURES / f"format-{FORMAT}.zip")
        (FIXTURES / f"format-{FORMAT}.json").write_text(json.dumps(expected) + "\n")
