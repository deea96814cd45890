"""`SingleTrialGLM`, and the checks of the arrays that it is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxelkeep.errors import InputError
from voxelkeep.glm.design import (
    LONGEST_RESPONSE_SECONDS,
    MAX_REPETITION_TIME,
    MAX_VOLUMES,
    MIN_VOLUMES,
    Design,
    Events,
    Mask,
    Run,
    clean_run,
    has_enough_data,
    in_common_units,
)
from voxelkeep.glm.hrf import HRF_LIBRARY
from voxelkeep.glm.noise import component_count
from voxelkeep.glm.session import SessionModel
from voxelkeep.glm.timing import check_timing, onsets_count_volumes
from voxelkeep.metrics.input_checks import finite_array, real_array
from voxelkeep.progress import SILENT, Progress

_OtherEvents = Mapping[str, tuple[ArrayLike, ArrayLike]]


@dataclass(eq=False)
class SingleTrialGLM:
    """Estimates a beta for each trial and voxel from preprocessed time series.

    A voxel's series is y = X(m + d) + drift + noise. X has a column for each trial, m is the voxel's mean response,
    and the trials' deviations d are Gaussian, with λ times the noise variance. That makes the fit a ridge regression
    towards the mean. The betas are the posterior mean of m + d, averaged over 7 HRFs and 11 values of λ by their
    marginal likelihoods. The noise is AR(1), plus the confounds and the principal components of a noise pool as random
    effects.

    The HRF library, the noise pool and the ridge are the three ideas of GLMsingle, which chooses the last two by
    cross-validation over repeats. This model never sees which image was shown, so it needs no repeats, and leaks no
    labels into test trials.

    Args:
        t_r: The repetition time, in seconds. This and the next two may be lists, with a value for each run.
        start_time: When a volume counts as sampled, in seconds after its start. It is BIDS's StartTime.
        slice_time_corrected: Without it, `timing_` allows responses to seem a further half volume early.
        copy: False lets `fit` overwrite series that are float32, which halves the memory that it needs.

    Attributes:
        betas_: Trials x voxels, in percent signal change, run after run. They are NaN where a voxel has no data in a
            run, and for a trial whose response the scan hardly caught. If no run came with its mean, 100% stands
            for three standard deviations of the voxel in the median run.
        hrf_peaks_: For each voxel, the seconds after which its likeliest HRF peaks.
        noise_pool_: Which columns of the series the noise components were taken from.
        n_noise_components_: The most noise components of any run.
        timing_: A `Timing`, which says whether the events would fit clearly better earlier or later.
        censored_: For each run, the volumes that were left out. They include those found not to be in steady state.
        noise_levels_: Each run's noise, as a multiple of the median run's.
        r2_: The fraction of each run's variance that the trials explain, in the best tenth of the voxels.
        tsnr_: Each run's median temporal SNR, or None if its series came without a mean.

    Example:
        >>> import numpy as np
        >>> from scipy.stats import gamma
        >>> from voxelkeep.glm import SingleTrialGLM
        >>> random = np.random.default_rng(0)
        >>> onsets = 10 + 8 * np.arange(40) + random.uniform(0, 2, size=40)
        >>> responses = gamma.pdf(2.0 * np.arange(175)[:, None] - onsets, 6)  # volumes x trials
        >>> truth = random.normal(5, 5, size=(40, 30))
        >>> series = 100 + responses @ truth + random.normal(0, 0.1, size=(175, 30))
        >>> glm = SingleTrialGLM(t_r=2.0).fit(series, onsets, durations=0.5)
        >>> glm.betas_.shape, glm.timing_.is_off
        ((40, 30), False)
        >>> bool(np.corrcoef(glm.betas_.ravel(), truth.ravel())[0, 1] > 0.9)
        True

    References:
        Prince, Charest, Kurzawski, Pyles, Tarr and Kay (2022). Improving the accuracy of single-trial fMRI response
        estimates using GLMsingle. eLife 11, e77599.
    """

    t_r: float | Sequence[float]
    start_time: float | Sequence[float] = 0.0
    slice_time_corrected: bool | Sequence[bool] = False
    copy: bool = True

    def fit(
        self,
        series: ArrayLike | Sequence[ArrayLike],
        onsets: ArrayLike | Sequence[ArrayLike],
        durations: ArrayLike | Sequence[ArrayLike],
        confounds: ArrayLike | Sequence[ArrayLike | None] | None = None,
        *,
        other_events: _OtherEvents | Sequence[_OtherEvents] | None = None,
        censored: ArrayLike | Sequence[ArrayLike] | None = None,
        mask: ArrayLike | None = None,
        progress: Progress = SILENT,
    ) -> Self:
        """Fits one session, and returns the model.

        Args:
            series: One run as volumes x voxels, or a list of runs. With a list, the arguments from `onsets` to
                `censored` are lists too, with an entry for each run. NaN is missing data.
            onsets: When each trial began, in seconds from the start of the run's first volume.
            durations: Each trial's duration in seconds, or one number for all.
            confounds: Volumes x confounds, such as the motion parameters.
            other_events: The onsets and durations of each further condition, by its name. They get no betas.
            censored: True for each volume that is to be left out.
            mask: True for each column of the series that gets betas. The others are only used for the noise pool,
                which is taken from outside the mask if there are enough voxels there. None means all columns.
            progress: Is told how far the fit has come.
        """
        settings = (self.t_r, self.start_time, self.slice_time_corrected)
        inputs = _by_run(_Input(series, onsets, durations, confounds, other_events, censored, *settings))
        n_columns = real_array(inputs[0].series, "series", "volumes", "voxels").shape[1]
        mask = _checked_mask(np.ones(n_columns) if mask is None else mask, "mask", n_columns)
        n_voxels = int(mask.sum())
        if not n_voxels:
            raise InputError(
                "empty_mask", "There are no voxels to fit: the mask is empty, or the series has no columns."
            )
        runs = []
        for index, given in enumerate(inputs):
            try:
                runs.append(_checked_run(given, mask, self.copy))
            except InputError as error:
                where = f"In the run at index {index}: " if len(inputs) > 1 else ""
                raise InputError(error.code, where + error.message) from None
        runs = in_common_units(runs, n_voxels)

        checking, estimating = progress.split(1, 9)
        checking("Checking the timing")
        if onsets_count_volumes(runs, n_voxels):
            raise InputError(
                "onsets_in_volumes",
                "The onsets seem to be volume numbers, since they fit the time series far better that way. They must "
                "be in seconds.",
            )
        early_slack = max(0.0 if given.slice_time_corrected else given.t_r / 2 for given in inputs)
        timing = check_timing(runs, n_voxels, early_slack)

        session = SessionModel(runs, n_voxels)
        finding_noise_pool, fitting = estimating.prefixed("Fitting betas: ").split(3, 7)
        noise_pool = session.find_noise_pool(finding_noise_pool)
        self.betas_, hrfs, self.r2_ = session.fit_betas(noise_pool, fitting)
        self.hrf_peaks_ = np.array([hrf.peak_seconds for hrf in HRF_LIBRARY])[hrfs]
        self.noise_pool_ = noise_pool[_mask_first(mask).argsort()]
        self.n_noise_components_ = component_count(noise_pool)
        self.timing_ = timing
        self.censored_ = [run.design.censored for run in runs]
        self.noise_levels_: list[float] = session.noise_levels.tolist()
        self.tsnr_ = [run.median_tsnr(n_voxels) for run in runs]
        return self


class _Input(NamedTuple):
    """What was given for all runs, or for one of them. It has not been checked."""

    series: Any
    onsets: Any
    durations: Any
    confounds: Any
    other_events: Any
    censored: Any
    t_r: Any
    start_time: Any
    slice_time_corrected: Any


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _by_run(given: _Input) -> list[_Input]:
    """Splits the input by run. A number or None stands for every run."""
    first = next(iter(given.series), None) if _is_list(given.series) else None
    if getattr(first, "ndim", 0) < 2:
        return [given]
    n_runs = len(given.series)
    columns = []
    for name, value in given._asdict().items():
        if isinstance(value, Mapping) or (_is_list(value) and len(value) != n_runs):
            raise InputError(
                "run_count_mismatch", f"{name} must be a list with an entry for each of the {n_runs} runs."
            )
        columns.append(value if _is_list(value) else [value] * n_runs)
    return [_Input(*values) for values in zip(*columns, strict=True)]


def _checked_mask(values: Any, name: str, length: int) -> Mask:
    array = real_array(values, name, length)
    if not np.isin(array, (0, 1)).all():
        raise InputError("invalid_dtype", f"{name} must contain only True and False.")
    return array.astype(bool)


def _mask_first(mask: Mask) -> NDArray[np.intp]:
    """Returns the order of the columns in which the fit takes them."""
    return np.argsort(~mask, kind="stable")


def _checked_events(onsets: Any, durations: Any, prefix: str = "") -> Events:
    onsets = finite_array(onsets, f"{prefix}onsets", "events")
    durations = durations if _is_list(durations) else [durations] * len(onsets)
    durations = finite_array(durations, f"{prefix}durations", len(onsets))
    if (durations < 0).any():
        raise InputError("negative_duration", f"{prefix}durations must be 0 or more.")
    return Events(onsets, durations)


def _checked_trials(given: _Input, run_seconds: float) -> Events:
    onsets, durations = _checked_events(given.onsets, given.durations)
    if not len(onsets):
        raise InputError("missing_events", "onsets is empty. Leave out a run that has no trials.")
    run = f"the run lasts {run_seconds:g} s. Times are in seconds, from the start of the run's first volume."
    if onsets.max() >= run_seconds:
        raise InputError("onset_after_run", f"The onsets go up to {onsets.max():g}, but {run}")
    if (onsets + durations).min() < -LONGEST_RESPONSE_SECONDS:
        raise InputError("onset_before_run", f"The onsets begin at {onsets.min():g}, but {run}")
    if np.median(durations) > max(run_seconds, LONGEST_RESPONSE_SECONDS):
        raise InputError("durations_in_milliseconds", f"The trials last {np.median(durations):g}, but {run}")
    if len(np.unique(onsets)) < len(onsets):
        raise InputError(
            "duplicate_onset", "Two trials have the same onset, so their betas cannot be estimated separately."
        )
    return Events(onsets, durations)


def _checked_other_events(given: Any) -> dict[str, Events]:
    if not isinstance(given, Mapping) or not all(_is_list(pair) and len(pair) == 2 for pair in given.values()):
        raise InputError("invalid_argument", "other_events must map each condition's name to (onsets, durations).")
    checked = {str(name): _checked_events(pair[0], pair[1], f"{name}: ") for name, pair in given.items()}
    return {name: events for name, events in checked.items() if len(events.onsets)}


def _checked_design(given: _Input, volumes: int) -> Design:
    if not MIN_VOLUMES <= volumes <= MAX_VOLUMES:
        raise InputError(
            "invalid_run_length",
            f"series must be volumes x voxels, with {MIN_VOLUMES} to {MAX_VOLUMES:,} rows, but has {volumes:,}.",
        )
    if not isinstance(given.t_r, Real) or not 0 < float(given.t_r) <= MAX_REPETITION_TIME:
        raise InputError("invalid_tr", f"t_r must be in seconds, up to {MAX_REPETITION_TIME:g}, but is {given.t_r!r}.")
    t_r = float(given.t_r)
    if not isinstance(given.start_time, Real) or not 0 <= float(given.start_time) <= t_r:
        raise InputError("invalid_start_time", f"start_time must be from 0 to t_r, but is {given.start_time!r}.")
    confounds = np.zeros((volumes, 0)) if given.confounds is None else given.confounds
    censored = np.zeros(volumes) if given.censored is None else given.censored
    return Design(
        frame_times=float(given.start_time) + t_r * np.arange(volumes, dtype=np.float64),
        trials=_checked_trials(given, run_seconds=volumes * t_r),
        other_events={} if given.other_events is None else _checked_other_events(given.other_events),
        confounds=finite_array(confounds, "confounds", volumes, "confounds"),
        censored=_checked_mask(censored, "censored", volumes),
    )


def _checked_run(given: _Input, mask: Mask, copy: bool) -> Run:
    """Checks and cleans one run, and puts the mask's voxels first."""
    series = real_array(given.series, "series", "volumes", len(mask))
    design = _checked_design(given, len(series))
    n_voxels = mask.sum()
    if not mask[:n_voxels].all():
        series = series[:, _mask_first(mask)]
    series = series.astype(np.float32, order="C", copy=copy or not series.flags.writeable)
    if not has_enough_data(series[:, :n_voxels], design.censored):
        raise InputError("no_data_in_mask", "series is constant inside the mask, or has too few usable volumes.")
    return clean_run(design, series)
