"""A small simulated lab: pictures, sessions as files, and a CLIP that is tiny but loads like a real one."""

import hashlib
import json
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from voxelkeep import Study
from voxelkeep.handover import Handover
from voxelkeep.simulation.demo import write_table
from voxelkeep.simulation.participant import simulate_sessions
from voxelkeep.simulation.scenes import choose_scenes, scene_features
from voxelkeep.worker import work

# With these pictures, four sessions have enough validation trials to choose by, and two have not.
SEED = 2


def start_worker_thread(launcher):
    thread = threading.Thread(target=work, args=(launcher._store,), name="worker", daemon=True)
    thread.store = launcher._store
    thread.start()
    return thread


def write_tiny_clip(folder, seed=0, **vision):
    import open_clip
    import safetensors.torch
    import torch

    config = {
        "embed_dim": 32,
        "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "patch_size": 8} | vision,
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1},
    }
    torch.manual_seed(seed)
    folder.mkdir(parents=True)
    safetensors.torch.save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return folder


@dataclass
class Lab:
    root: Path
    clip: Path
    image_count: int = 300
    voxels: int = 120
    session_count: int = 8
    trials: int = 360

    def __post_init__(self):
        self.images = self.root / "images"
        self.images.mkdir(parents=True)
        scenes = choose_scenes(self.image_count, seed=SEED)
        self.names = [scene.file_name for scene in scenes]
        for scene in scenes:
            scene.draw().resize((48, 48)).save(self.images / scene.file_name)
        self.test_names = self.names[: self.image_count // 5]
        self.test_list = self.root / "test_images.txt"
        self.test_list.write_text("\n".join(self.test_names))
        self.sessions = {
            session.number: session
            for session in simulate_sessions(scene_features(scenes), self.voxels, self.session_count, self.trials, 0.6)
        }
        for number, session in self.sessions.items():
            np.save(self.betas(number), session.betas)
            write_table(self.table(number), session, self.names)

    def betas(self, number):
        return self.root / f"betas{number}.npy"

    def table(self, number):
        return self.root / f"trials{number}.csv"

    def is_test(self, number):
        return self.sessions[number].images < len(self.test_names)

    def study(self, path, **settings):
        return Study.create(path, self.images, self.test_list, clip=self.clip, **settings)

    def handover(self, number, subject="s1"):
        return Handover(subject=subject, number=number, betas=self.betas(number), trials=self.table(number))

    def add(self, study, *numbers, subject="s1", betas=None, **options):
        """With `betas`, those take the place of the session's own."""
        for number in numbers:
            path = self.betas(number)
            if betas is not None:
                np.save(path := study.path.parent / "changed.npy", betas)
            added = study.add_session(subject, number, path, self.table(number), **options)
        return added


def model(study, name, subject="s1"):
    return next(found for found in study.status().subject(subject).models if found.name == name)


def states(study, subject="s1"):
    return [session.state for session in study.status().subject(subject).sessions]


def exchange_ids(study, first, second):
    for old, new in ((first, "spare"), (second, first), ("spare", second)):
        study.rename_subject(old, new)


def codes(session):
    return [flag.code for flag in session.flags]


def fingerprint(folder):
    """Every file's content."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def weights(study):
    return {name: digest for name, digest in fingerprint(study.path).items() if name.endswith(".safetensors")}


def exported(study, number=1, subject="s1"):
    out = study.path.parent / "exported.npz"
    study.export(subject, number, out, overwrite=True)
    with np.load(out, allow_pickle=False) as archive:
        return dict(archive)


def without_times(status):
    times = {
        "models": {"__all__": {"versions": {"__all__": {"created"}}}},
        "sessions": {"__all__": {"decisions": {"__all__": {"time"}}}},
    }
    return status.model_dump(exclude={"subjects": {"__all__": times}, "last_decision": {"time"}})
