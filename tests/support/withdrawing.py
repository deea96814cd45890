"""A participant who is going to withdraw, and who has left traces in every part of a study."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from voxelkeep import Study

NAME = "ZQX7"
REMARK = "a private remark"


def draw_images(folder, count, seed):
    """Returns their names within the folder's parent."""
    folder.mkdir(parents=True)
    for index, pixels in enumerate(np.random.default_rng(seed).integers(0, 256, (count, 4, 4, 3), np.uint8)):
        Image.fromarray(pixels).resize((32, 32)).save(folder / f"{index}.png")
    return [f"{folder.name}/{index}.png" for index in range(count)]


def write_session(folder, names, seed):
    folder.mkdir(parents=True)
    betas = np.random.default_rng(seed).normal(size=(len(names), 12)).astype(np.float32)
    np.save(folder / "betas.npy", betas)
    (folder / "trials.csv").write_text("\n".join(["image", *names]))
    return betas


def study_of_two(root, clip):
    """Makes a study of `NAME`, who saw images of their own, and of s1. Also returns what gives the first away."""
    personal = draw_images(root / f"images/sub-{NAME}", 40, seed=1)
    shared = draw_images(root / "images/shared", 40, seed=2)
    study = Study.create(root / "study", root / "images", clip=clip, inbox_updates=True, inbox_reports=True)
    inbox = study.path / "inbox"
    betas = write_session(inbox / f"2026-03-01/sub-{NAME}_ses-1", personal + shared[:10], seed=1)
    write_session(inbox / "sub-s1/ses-1", shared, seed=2)
    write_session(inbox / "sub-s1/ses-2", shared, seed=3)
    study.poll_inbox()
    study.poll_inbox()
    study.jobs.drain(lambda job: None)
    shutil.copytree(inbox / f"2026-03-01/sub-{NAME}_ses-1", inbox / f"done/2026/March/sub-{NAME}/ses-1")
    study.set_notes(NAME, 1, REMARK)
    study.retrieve(NAME, 1, 1, k=30)
    study.search("s1")
    return study, [NAME.encode(), REMARK.encode(), betas[0].tobytes()]


def files_with(traces, folder):
    """Lists the files and folders that have one of the traces in their name or content."""
    found = []
    for path in sorted(Path(folder).rglob("*")):
        name = path.relative_to(folder).as_posix()
        content = name.encode() + (path.read_bytes() if path.is_file() else b"")
        if any(trace in content for trace in traces):
            found.append(name)
    return found
