"""How reading grows with the number of files and rows, and how soon input past a limit is refused."""

import resource
import shutil
import tempfile
import time
import zipfile

import h5py
import nibabel
import numpy as np
import openpyxl

from tests.benchmarks.measuring import apart, print_row
from tests.support.nothing import write_pictures
from voxelkeep import Study
from voxelkeep.errors import InputError

_MEMORY_CAP = 1_500_000_000
_OPEN_FILES = 1024


def _add(folder, betas, table):
    import voxelkeep.study.importing  # noqa: F401 (libraries load before the clock starts)

    resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES, _OPEN_FILES))
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_CAP, _MEMORY_CAP))
    with tempfile.TemporaryDirectory() as scratch:
        study = Study.create(scratch, folder / "images")
        started = time.perf_counter()
        try:
            outcome = f"{study.add_session('s', 1, betas, table).trials:,} trials"
        except InputError as error:
            outcome = str(error)
        return outcome, time.perf_counter() - started


def _row(title, *files):
    (outcome, seconds), peak = apart(_add, *files)
    print_row(title, f"{seconds:.1f} s", f"{peak:.2f} GB", outcome)


def _table(path, names, rows):
    path.write_text("\n".join(["image,correct,rt", *(f"{names[row % len(names)]},1,0.5" for row in range(rows))]))
    return path


def _growth(folder, names):
    random = np.random.default_rng(0)
    for trials in (750, 7500):
        table = _table(folder / "trials.csv", names, trials)
        for suffix in ("npy", "nii"):
            (betas := folder / f"{suffix}{trials}").mkdir()
            for trial in range(trials):
                values = random.standard_normal((10, 10, 20), np.float32)
                if suffix == "npy":
                    np.save(betas / f"beta_{trial + 1}.npy", values.ravel())
                else:
                    nibabel.Nifti1Image(values, np.eye(4)).to_filename(betas / f"beta_{trial + 1}.nii")
            _row(f"{trials:,} .{suffix} files", folder, betas, table)


def _limits(folder, names):
    np.save(betas := folder / "betas.npy", np.ones((750, 20)))
    _row("a table of 8 MB", folder, betas, _table(folder / "long.csv", names, 480_000))
    _row("a table of 149,000 rows", folder, betas, _table(folder / "long.csv", names, 149_000))
    _row("a table of 99 MB", folder, betas, _table(folder / "long.csv", names, 5_800_000))

    book = openpyxl.Workbook()
    book.active.append(["image"])
    book.active.cell(1_048_576, 16_384).value = "stray"
    book.save(folder / "wide.xlsx")
    _row("a workbook with a value in its last cell", folder, betas, folder / "wide.xlsx")
    with zipfile.ZipFile(folder / "wide.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings2.xml", bytes(200_000_000))
    _row("a workbook that unpacks to 200 MB", folder, betas, folder / "wide.xlsx")

    with h5py.File(folder / "huge.h5", "w") as file:
        file.create_dataset("betas", (750, 2_000_000_000), "f4", chunks=(1, 1000))
    _row("2 billion voxels", folder, folder / "huge.h5", _table(folder / "trials.csv", names, 750))


def main(folder):
    shutil.rmtree(folder := folder / "inputs", ignore_errors=True)
    names, _ = write_pictures(folder / "images", 250)
    print_row("input", "time", "peak", "outcome")
    _growth(folder, names)
    _limits(folder, names)
