"""Exact search of a million class tokens, mapped from a gallery's file, against FAISS's exact index in memory."""

import time
from statistics import median

import numpy as np

from tests.benchmarks.measuring import apart, print_row
from voxelkeep.io.image_lists import unit_rows
from voxelkeep.metrics.ranking import nearest
from voxelkeep.searches.galleries import Catalogue, read_gallery, write_gallery
from voxelkeep.store.files import StudyFiles

_ROWS = 1_000_000
_SIZE = 512
_TOP = 16
_RUNS = 7


def _ours(vectors):
    import torch

    return lambda queries: nearest(torch.from_numpy(queries), torch.from_numpy(vectors), _TOP)[1].numpy()


def _faiss(vectors):
    import faiss

    (index := faiss.IndexFlatIP(_SIZE)).add(vectors)
    return lambda queries: index.search(queries, _TOP)[1]


def _timed(searcher, files, paths):
    search = searcher(read_gallery(files, *paths)[0])
    found = {}
    for count in (1, 100):
        queries = np.random.default_rng(count).standard_normal((count, _SIZE), np.float32)
        seconds = []
        for _ in range(_RUNS):
            started = time.perf_counter()
            rows = search(queries)
            seconds.append(time.perf_counter() - started)
        found[count] = median(seconds), rows
    return found


def main(folder):
    files = StudyFiles(folder)
    random = np.random.default_rng(0)
    chunks = (next(unit_rows(random.standard_normal((10_000, _SIZE), np.float32), "")) for _ in range(_ROWS // 10_000))
    paths = write_gallery(files, Catalogue(names=list(map(str, range(_ROWS)))), _SIZE, chunks)
    # Each in a process of its own, since each brings its own threads.
    ours, theirs = (apart(_timed, searcher, files, paths)[0] for searcher in (_ours, _faiss))
    print_row("queries", "Voxelkeep", "FAISS", "ratio", "the same 16, in the same order")
    for count, (seconds, rows) in ours.items():
        reference, expected = theirs[count]
        same = f"{(rows == expected).all(1).sum()} of {count}"
        print_row(count, f"{seconds:.3f} s", f"{reference:.3f} s", f"{seconds / reference:.2f}", same)
    for path in paths:
        files.path(path).unlink()
