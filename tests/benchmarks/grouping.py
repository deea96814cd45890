"""The grouping of edited images: what is found, what is grouped wrongly, and how long it takes."""

import shutil
import time

import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from tests.benchmarks.measuring import print_row
from tests.benchmarks.real import nsd_folder
from tests.support.edits import EDITS, cropped, digits, gratings, group_sizes, grouped, photographs, share_found
from tests.support.lab import write_tiny_clip
from tests.support.nothing import add
from voxelkeep import Study
from voxelkeep.io.image_edits import describe, find_edits
from voxelkeep.io.stimuli import identity, thumbnail_of
from voxelkeep.simulation.scenes import choose_scenes
from voxelkeep.study.splits import split_by_hash

_COUNTS = (4_500, 18_000, 73_000)
_SESSION = 750


def _print_groups(name, images):
    first_of_group = {}
    firsts = [first_of_group.setdefault(group, image) for group, image in zip(grouped(images), images, strict=True)]
    test_share = np.mean([split_by_hash(identity(image), False) == "test" for image in firsts])
    sizes = group_sizes(images)
    print_row(name, len(images), np.count_nonzero(sizes > 1), sizes.max(), f"{test_share:.1%}")


def _mixtures(originals, count, seed=0, side=96):
    """Yields different images with the statistics of photographs: blends of three crops, each turned at random."""
    random = np.random.default_rng(seed)
    parts = []
    for image in originals:
        for _ in range(4):
            part = cropped(image, *random.uniform(0, 0.3, 4)).rotate(90 * random.integers(4))
            parts.append(np.asarray(part.resize((side, side))))
    for _ in range(count):
        blend = sum(parts[index].astype(np.float32) - 115 for index in random.integers(len(parts), size=3))
        yield Image.fromarray((115 + blend / 2).clip(0, 255).astype(np.uint8))


def _time_grouping(thumbnails, descriptors, new):
    groups = DisjointSet(descriptors)
    started = time.process_time()
    find_edits(descriptors, new, thumbnails.get, groups)
    return time.process_time() - started, groups


def _print_scaling(originals):
    thumbnails = {str(key): thumbnail_of(image) for key, image in enumerate(_mixtures(originals, max(_COUNTS)))}
    started = time.process_time()
    descriptors = {key: describe(thumbnail) for key, thumbnail in thumbnails.items()}
    print(f"\nA descriptor takes {1000 * (time.process_time() - started) / len(thumbnails):.2f} ms.\n")

    random = np.random.default_rng(0)
    shown = originals[:_SESSION]
    session = {f"edit {key}": EDITS["combined"](image, random) for key, image in enumerate(shown)}
    real = {f"real {key}": image for key, image in enumerate(shown)} | session
    thumbnails |= {key: thumbnail_of(image) for key, image in real.items()}
    real_descriptors = {key: describe(thumbnails[key]) for key in real}
    print_row("images", "grouping all, s", "ms an image", "in groups", f"{_SESSION} more edits, s", "of those found")
    for count in _COUNTS:
        some = dict(list(descriptors.items())[:count])
        seconds, groups = _time_grouping(thumbnails, some, list(some))
        in_groups = sum(len(group) for group in groups.subsets() if len(group) > 1)
        more, groups = _time_grouping(thumbnails, some | real_descriptors, list(session))
        found = np.mean([groups.connected(key, key.replace("edit", "real")) for key in session])
        print_row(count, f"{seconds:.1f}", f"{1000 * seconds / count:.2f}", in_groups, f"{more:.1f}", f"{found:.1%}")


def time_import(folder, nsd):
    """Times the import of a session with 750 new photographs, after one with 250."""
    shutil.rmtree(root := folder / "grouping", ignore_errors=True)
    study = Study.create(root / "study", nsd / "images", clip=write_tiny_clip(root / "clip"))
    names = sorted(path.name for path in (nsd / "images").iterdir())
    random = np.random.default_rng(0)
    add(study, 1, random.normal(size=(len(names) - _SESSION, 15_724)), names[_SESSION:])
    betas = random.normal(size=(_SESSION, 15_724))
    started = time.process_time()
    add(study, 2, betas, names[:_SESSION])
    print(f"\nImporting {_SESSION} new images x 15,724 voxels takes {time.process_time() - started:.1f} s of CPU time.")


def main(folder):
    if not (nsd := nsd_folder()):
        return
    originals = photographs(nsd)
    others = photographs(nsd.parent / "macaque_v4")
    print_row("set", "images", "in groups", "largest group", "test images")
    _print_groups("NSD", originals)
    _print_groups("macaque V4", others)
    _print_groups("digits", digits(nsd.parent))
    _print_groups("simulated scenes", [scene.draw() for scene in choose_scenes(720)])
    for name, aperture in (("gratings", None), ("gratings in a disc", "disc"), ("Gabor patches", "gaussian")):
        _print_groups(name, gratings(aperture))

    print()
    print_row("edit", "NSD, found", "NSD, edit first", "macaque V4, found")
    for kind, edit in EDITS.items():
        random = np.random.default_rng(0)
        edits, other_edits = ([edit(image, random) for image in images] for images in (originals, others))
        shares = (share_found(originals, edits), share_found(edits, originals), share_found(others, other_edits))
        print_row(kind, *(f"{share:.1%}" for share in shares))

    _print_scaling([*originals, *others])
    time_import(folder, nsd)
