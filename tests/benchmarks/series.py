"""Real time series as handovers, and least squares a trial at a time (LSS) to compare with."""

import nibabel
import numpy as np

from tests.support.lab import exported
from tests.support.nothing import write_pictures
from tests.support.scanner import read_tsv, write_tsv
from voxelkeep import Study


def bold_files(data):
    """Known patterns, laid into real noise."""
    folder = data / "bold"
    patterns = {"bold": "*_bold.nii.gz", "trials": "*_events.tsv", "confounds": "*confounds*.tsv", "mask": "mask.*"}
    return {role: sorted(folder.glob(pattern)) for role, pattern in patterns.items()}


def with_shuffled_pictures(events, folder, seed=0):
    tables = [read_tsv(path) for path in events]
    names = iter(np.random.default_rng(seed).permutation([row[2] for table in tables for row in table[1:]]))
    for path, (header, *rows) in zip(events, tables, strict=True):
        write_tsv(folder / path.name, [header, *([*row[:2], next(names)] for row in rows)])
    return [folder / path.name for path in events]


def haxby_session(data, folder, **options):
    """Adds Haxby's blocks, with a made-up picture for each kind. Gives the session, its betas and their pictures."""
    names, _ = write_pictures(folder / "images", 8)
    events = sorted((data / "haxby").glob("*_events.tsv"))
    kinds = sorted(row[2] for row in read_tsv(events[0])[1:])
    for path in events:
        rows = [[*row[:2], names[kinds.index(row[2])]] for row in read_tsv(path)[1:]]
        write_tsv(folder / path.name, [["onset", "duration", "stim_file"], *rows])
    bold = sorted((data / "haxby").glob("*_bold.nii.gz"))
    first = nibabel.load(bold[0])
    inside = (first.get_fdata() > 0).all(3).astype(np.uint8)
    nibabel.save(nibabel.Nifti1Image(inside, first.affine), folder / "mask.nii.gz")

    study = Study.create(folder / "study", folder / "images")
    files = {"bold": bold, "trials": [folder / path.name for path in events], "mask": folder / "mask.nii.gz"}
    session = study.add_session("01", 1, **files, confounds=sorted((data / "haxby").glob("*confounds*")), **options)
    stored = exported(study, subject="01")
    return session, stored["betas"], stored["images"]


def eight_way(betas, kinds):
    """Accuracy with each run of eight blocks left out in turn, by scikit-learn's logistic regression as it comes."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    runs = np.arange(len(betas)) // 8
    return cross_val_score(classifier, np.nan_to_num(betas), kinds, groups=runs, cv=LeaveOneGroupOut()).mean()


def lss_beta(series, onsets, duration, times, trial):
    """One trial's betas by nilearn: a regressor for it, one for all others, cubic drift and AR(1) noise."""
    import pandas
    from nilearn.glm.first_level import make_first_level_design_matrix, run_glm

    kinds = np.where(np.arange(len(onsets)) == trial, "this", "others")
    events = pandas.DataFrame({"onset": onsets, "duration": duration, "trial_type": kinds})
    design = make_first_level_design_matrix(times, events, hrf_model="spm", drift_model="polynomial", drift_order=3)
    labels, results = run_glm(100 * series / series.mean(0), design.to_numpy(), noise_model="ar1")
    betas = np.zeros(series.shape[1])
    for label, result in results.items():
        betas[labels == label] = result.theta[design.columns.get_loc("this")]
    return betas


def lss(series_by_run, onsets_by_run, duration, tr):
    pairs = zip(series_by_run, onsets_by_run, strict=True)
    return np.array(
        [
            lss_beta(series, onsets, duration, tr * np.arange(len(series)), trial)
            for series, onsets in pairs
            for trial in range(len(onsets))
        ]
    )
