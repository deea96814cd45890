"""A lab's own files and folders, put all over a study. Many are named much like Voxelkeep's, or just like them."""

import hashlib
import io
import re

import numpy as np

from voxelkeep.store.layout import is_own

HASH = "0123456789abcdef" * 2
NAMES = [
    "notes.txt",
    "draft.partial",
    ".voxelkeep-pruning-3-0 (copy)",
    ".voxelkeep-removal-1.bak",
    ".voxelkeep-unrecorded-notes.txt",
    "subjects/sub-01/ses-1/betas.npy",
    "subjects/1/consent.pdf",
    f"subjects/1/sessions/1.{HASH}.h5",
    "subjects/1/sessions/1.h5",
    f"subjects/1/models/1/v1/weights.{HASH}.safetensors",
    f"subjects/1/models/1/v2/weights.{HASH}.safetensors",
    f"subjects/2/models/3/v1/rankings.{HASH}.npz",
    f"subjects/2/sessions/1.{HASH}.h5",
    f"subjects/99/sessions/1.{HASH}.h5",
    f"subjects/raw/.{HASH}.partial",
    "targets/pooled.npz",
    f"targets/class.{HASH}.npz",
    "galleries/photos/cat.png",
    "galleries/vectors.partial",
    f"galleries/names.{HASH}.json",
    "cache/.partial",
    "cache/1/voxel-products",
    "cache/1/inside-1.npz",
    "cache/2/rankings-1-1.npz",
    f"cache/1/checkpoint-{HASH[:16]}.{HASH}.tensors",
    f"cache/1/replays/{HASH[:24]}.npz",
    "cache/1/replays/weights/mine.pt",
    *(f"cache/1/searches/{job}.json" for job in range(1, 13)),
    *(f"cache/tasks/{job}/{HASH[:16]}/spec.json" for job in range(1, 13)),
    "old_formats/format-0001.sqlite",
    "old_formats/README",
    "reports/s1_summary.html",
    "reports/s2_summary.pdf",
    "reports/s2_session-01.docx",
    "reports/s2_session-01_tables/mine.csv",
    "reports/s2_summary_tables/scores.csv",
    "inbox/README.txt",
    "inbox/2026/sub-s22/notes.txt",
]
EMPTY_FOLDERS = ["subjects/7", "subjects/2/anatomy", "galleries/new", "targets/old", "cache/scratch", "reports/final"]


def write(path, content=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content or f"The lab's own {path.name}".encode())
    return path


def _same_format(path):
    """Arrays that the lab saved itself, where the name asks for them."""
    if path.suffix != ".npz":
        return None
    np.savez(content := io.BytesIO(), ceiling=np.arange(3))
    return content.getvalue()


class ForeignFiles:
    """Plants files, and tells whether they are all still there."""

    def __init__(self):
        self.contents = {}
        self.folders = set()

    def plant(self, root, name, content=None):
        if not (root / name).exists():
            self.contents[name] = write(root / name, content or _same_format(root / name)).read_bytes()

    def plant_everywhere(self, root):
        for name in NAMES:
            self.plant(root, name)
        for name in EMPTY_FOLDERS:
            (root / name).mkdir(parents=True, exist_ok=True)
            self.folders.add(name)
        # Named by its true hash, so that only its content tells it from ours.
        content = b"weights of the lab's own model"
        for version in (1, 2, 3):
            name = f"subjects/1/models/1/v{version}/weights.{hashlib.sha256(content).hexdigest()[:32]}.safetensors"
            self.plant(root, name, content)

    def plant_beside_ours(self, root):
        """Gives each file that Voxelkeep has written so far a copy, and a neighbour with another hash."""
        for path in [path for path in root.rglob("*") if is_own(root, path.relative_to(root).as_posix())]:
            name = path.relative_to(root).as_posix()
            self.plant(root, f"{name}.bak", path.read_bytes())
            self.plant(root, re.sub(r"[0-9a-f]{32}", HASH[::-1], name), path.read_bytes())

    def changed(self, root):
        files = [n for n, data in self.contents.items() if not (root / n).is_file() or (root / n).read_bytes() != data]
        return files + [name for name in self.folders if not (root / name).is_dir()]
