"""What computing CLIP in bfloat16 does to the features, and to retrieval from the real vertices."""

import numpy as np
import torch

from tests.benchmarks import real
from tests.benchmarks.measuring import print_row
from voxelkeep.io.stimuli import read_image
from voxelkeep.learning import EncodingModel
from voxelkeep.vision.clip import Clip

_BATCH = 16


def _in_bfloat16(images, names):
    """A processor without bfloat16 emulates it, which takes longer and rounds alike."""
    clip = Clip("ViT-B/32", torch.device("cpu"), bfloat16=True)
    features = {}
    for start in range(0, len(names), _BATCH):
        batch = names[start : start + _BATCH]
        rows = clip.targets([read_image(images / name) for name in batch])["layered"].flatten(1)
        features.update(zip(batch, rows.numpy(), strict=True))
    return lambda wanted: np.stack([features[name] for name in wanted])


def _hits(nsd, features):
    """Says for each test row, over all folds and participants, whether its image came first."""
    hits = []
    for fold in range(real.FOLDS):
        for subject in real.VERTEX_SUBJECTS:
            learned, test = real.fold_rows(nsd, subject, fold)
            model = EncodingModel().fit(learned.betas, features(learned.images))
            scores = model.decision_function(test.betas, features(test.images))
            hits.extend(scores.argmax(1) == np.arange(len(scores)))
    return np.array(hits)


def main(folder):
    if not (nsd := real.nsd_folder()):
        return
    names = real.vertex_rows(nsd, real.VERTEX_SUBJECTS[0]).images
    exact = real.features_by_name(folder, nsd / "images")
    rounded = _in_bfloat16(nsd / "images", names)
    moved = np.linalg.norm(rounded(names) - exact(names), axis=1) / np.linalg.norm(exact(names), axis=1)
    print(f"The features move by {moved.mean():.1%} of their length.\n")

    before, after = _hits(nsd, exact), _hits(nsd, rounded)
    print_row("rows", "top-1 in float32", "in bfloat16", "hits lost", "hits gained")
    print_row(len(before), f"{before.mean():.1%}", f"{after.mean():.1%}", sum(before > after), sum(before < after))
