"""The signal test: a permutation test of whether betas hold a response to the images in their trial table.

`signal_test`, at the end, gives the formula. A pairing is an array that gives, for each row of the table, the trial
whose betas go with it. A pairing that fits far better than the table as given points to a clerical error.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from voxelkeep.errors import InputError
from voxelkeep.learning.algebra import row_products
from voxelkeep.learning.estimator import ImageTable, validate_betas, validate_features
from voxelkeep.learning.feature_grid import PLACES, gaussian_windows
from voxelkeep.learning.preprocessing import Drift, is_blocked, z_score
from voxelkeep.metrics.input_checks import copied_rows
from voxelkeep.qc.results import ENOUGH_TRIALS, MIN_REFERENCE_TRIALS, SIGNAL_Z, Basis, Problem, Signal, SignalResult
from voxelkeep.qc.table_alignment import SHIFTS, check_alignment, circular_shifts, run_swaps
from voxelkeep.qc.trial_order import at_same_place, find_confound, lag_classes

Integers = NDArray[np.int64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

MAX_TRIALS = 3000  # in one test. The work grows with the square of the images, and the cube of the trials.
_SHORTEST_RUN = 4  # Subtracting the mean of a shorter run would leave little of its trials.
_MIN_IMAGES = 5
_MIN_PAIRS = 5
_SAMPLED_FEATURES = 2048  # are enough to tell whether a design is blocked

# No receptive field is known yet, and visual cortex gives most of its area to the centre.
_CENTRAL_FIELD = np.array([[0, 0, 0.25]], np.float32)
_WHOLE_IMAGE_WEIGHT = 0.4  # The token for the whole image then has about a tenth of the variance.
_RIDGE_PENALTY = 4.0  # for a kernel whose mean diagonal is 1
_INTERCEPT_VARIANCE = 100.0

_FAINT_Z = 2.33  # Above this, a signal is not called absent.
_ERROR_Z = 5.0  # It is higher than for a signal, since many clerical errors are tried.
_ERROR_MARGIN = 4.0  # in z, over the table as given
_LOWEST_CEILING = 7.0  # A design in which perfect betas would have a lower z is too regular to test.
_ENOUGH_IMAGES = 200  # to expect that similar images have similar betas

# A run is at chance if it has this many rows, and is far below the runs that are clearly decoded.
_MIN_ROWS_IN_RUN = 10
_CLEARLY_DECODED = 4.0  # standard errors above chance
_CLEARLY_BELOW_OTHERS = 4.5  # standard errors
_LEAST_SHARE_OF_OTHERS = 0.2


def image_kernel(features: torch.Tensor, has_places: bool) -> Floats:
    """Gives the linear kernel of centred `features` (images x tokens x channels), scaled to a mean diagonal of 1."""
    features = features.float()
    features = features - features.mean(0)
    if has_places:
        features[:, :PLACES] *= torch.from_numpy(gaussian_windows(_CENTRAL_FIELD)).T.sqrt()
        features[:, PLACES] *= _WHOLE_IMAGE_WEIGHT
    kernel = row_products(features.flatten(1))
    return (kernel / (kernel.diagonal().mean() + 1e-20)).numpy()


def whitening(gram: Floats, voxels: int) -> tuple[Floats, Floats, Floats]:
    """Gives the eigenvalues e and the eigenvectors of the trials' `gram` matrix, and the factors 1 / (e + mean e).

    Those shrink the few patterns that all voxels share, which would otherwise decide every correlation.
    """
    variances, patterns = np.linalg.eigh(gram)
    variances = variances.clip(min=0)
    floor = variances.sum() / min(len(gram), voxels) + 1e-9
    return variances, patterns, 1 / (variances + floor)


def _pairs_of(mask: Mask) -> Mask:
    """Marks, as trials x trials, the pairs of two different trials that are both in `mask`."""
    is_pair = np.outer(mask, mask)
    np.fill_diagonal(is_pair, False)
    return is_pair


@dataclass(frozen=True)
class SignalTrials:
    """The trials of one or more sessions, in order. An array has an entry for each trial, unless it says otherwise."""

    z_scores: Floats  # trials x voxels
    usable: Mask  # No other trial's betas are looked at.
    sessions: Integers
    runs: Integers
    labels: Integers  # equal for repeats, also of an image without features; -1 for no image
    images: Integers  # rows of `kernel`, or -1
    kernel: Floats  # images x images
    is_blocked: bool  # Similar images follow each other.
    confound: Problem | None = None  # from `design_problem`

    @cached_property
    def _run_codes(self) -> Integers:
        """A number for each trial's run, which no run of another session shares. Very short runs count as one."""
        sessions_and_runs = np.column_stack([self.sessions, self.runs])
        _, codes, lengths = np.unique(sessions_and_runs, axis=0, return_inverse=True, return_counts=True)
        sessions_and_runs[lengths[codes.ravel()] < _SHORTEST_RUN, 1] = -1
        _, codes = np.unique(sessions_and_runs, axis=0, return_inverse=True)
        return codes.ravel()

    def without_lag_means(self, pairs: Floats) -> Floats:
        """Subtracts from `pairs` (trials x trials) their mean at each lag. Unusable pairs become 0.

        Between runs, the lag is that between the places in the run, since noise takes a similar course in each.
        """
        is_pair = _pairs_of(self.usable)
        lags = lag_classes(self._run_codes)
        totals = np.bincount(lags[is_pair], pairs[is_pair], minlength=2 * len(pairs))
        counts = np.bincount(lags[is_pair], minlength=2 * len(pairs))
        means = (totals / np.maximum(counts, 1)).astype(np.float32)
        return np.where(is_pair, pairs - means[lags], 0)

    @cached_property
    def similarity(self) -> Floats:
        """The correlation of every two usable trials, beyond what their runs and lag explain. It uses no label."""
        rows = np.flatnonzero(self.usable)
        betas = self.z_scores[rows].astype(np.float32)
        runs = self._run_codes[rows]
        for run in np.unique(runs):
            betas[runs == run] -= betas[runs == run].mean(0)
        variances, patterns, scales = whitening(betas @ betas.T, voxels=betas.shape[1])
        gram = (patterns * (variances * scales)) @ patterns.T
        lengths = np.sqrt(gram.diagonal().clip(min=1e-9))
        similarity = np.zeros((len(self.usable), len(self.usable)), np.float32)
        similarity[np.ix_(rows, rows)] = gram / np.outer(lengths, lengths)
        return self.without_lag_means(similarity)

    @cached_property
    def image_weights(self) -> Floats:
        """The weight of each pair of trials in leave-one-image-out kernel ridge regression. Repeats have none.

        For images a and b, shown n_a and n_b times, it is -P_ab / (n_a n_b), centred, where
        P = inverse(kernel + intercept + penalty * diag(1 / n)). So a sum over these weights is a cross-validated score.
        """
        weights = np.zeros((len(self.usable), len(self.usable)), np.float32)
        rows = np.flatnonzero(self.usable & (self.images >= 0))
        images, image_of_row, counts = np.unique(self.images[rows], return_inverse=True, return_counts=True)
        if len(images) < _MIN_IMAGES:
            return weights
        kernel = self.kernel[np.ix_(images, images)].astype(np.float64)
        precision = np.linalg.inv(kernel + _INTERCEPT_VARIANCE + np.diag(_RIDGE_PENALTY / counts))
        by_image = -precision / np.outer(counts, counts)
        by_row = by_image[np.ix_(image_of_row, image_of_row)]
        differ = image_of_row[:, None] != image_of_row
        weights[np.ix_(rows, rows)] = np.where(differ, by_row - by_row[differ].mean(), 0)
        return weights

    @cached_property
    def repeat_weights(self) -> Floats:
        """A weight of 1 for each pair of trials that showed the same image, unless at the same place in their runs."""
        is_repeat = (self.labels[:, None] == self.labels) & _pairs_of(self.usable & (self.labels >= 0))
        return np.asarray(is_repeat & ~at_same_place(self._run_codes), np.float32)


def _cross_validated_scores(trials: SignalTrials, pairing: Integers) -> tuple[Floats, Integers]:
    """Scores every trial against every image, from the other trials under `pairing`.

    It gives the scores (trials x images), z-scored for each image, and each row's column in them or -1.
    """
    rows = np.flatnonzero(trials.image_weights.any(1) | trials.repeat_weights.any(1))
    _, firsts, columns = np.unique(trials.labels[rows], return_index=True, return_inverse=True)
    shown = np.full(len(pairing), -1)
    shown[rows] = columns

    examples = rows[firsts]
    repeats = trials.repeat_weights[examples]
    repeats[np.arange(len(examples)), examples] = repeats.any(1)
    predictors = np.zeros_like(repeats)  # images x rows
    for part in (trials.image_weights[examples], repeats):
        predictors += part / (np.linalg.norm(part, axis=1, keepdims=True) + 1e-20)

    scores = trials.similarity[:, pairing] @ predictors.T
    usable_scores = scores[trials.usable]
    return (scores - usable_scores.mean(0)) / (usable_scores.std(0) + 1e-20), shown


def _runs_at_chance(own_scores: Floats, runs: Integers) -> Problem | None:
    """Finds runs that are at chance while others clearly are not. Both arrays have an entry for each scored row."""
    by_run = {run: own_scores[runs == run] for run in dict.fromkeys(runs.tolist())}
    by_run = {run: scores for run, scores in by_run.items() if len(scores) >= _MIN_ROWS_IN_RUN}
    decoded = [scores for scores in by_run.values() if scores.mean() * len(scores) ** 0.5 > _CLEARLY_DECODED]
    if not decoded:
        return None

    others = np.concatenate(decoded)
    at_chance = []
    for run, scores in by_run.items():
        error = np.sqrt(1 / len(scores) + others.var() / len(others))
        is_clearly_below = others.mean() - scores.mean() > _CLEARLY_BELOW_OTHERS * error
        if is_clearly_below and scores.mean() < _LEAST_SHARE_OF_OTHERS * others.mean():
            at_chance.append(run)
    return Problem("run_at_chance", {"runs": at_chance}) if at_chance else None


class _Statistic:
    """A weighted sum of similarities, over the pairs of rows that have a weight and of which at least one is tested."""

    def __init__(self, weights: Floats, tested: Mask, usable: Mask) -> None:
        is_summed = np.triu(weights != 0) & (tested[:, None] | tested)
        if is_summed.sum() < _MIN_PAIRS:
            is_summed[:] = False
        self.weights = weights
        self.rows = tested & (is_summed.any(0) | is_summed.any(1))
        self._first, self._second = np.nonzero(is_summed)
        self._summed_weights = weights[is_summed]
        self._usable = usable

    def __call__(self, similarity: Floats, pairing: Integers) -> float:
        first = pairing[self._first]
        second = pairing[self._second]
        weights = self._summed_weights * (self._usable[first] & self._usable[second])
        return float(weights @ similarity[first, second] / (np.linalg.norm(weights) + 1e-20))


def _standardised(values: NDArray[np.float64], null: NDArray[np.float64]) -> NDArray[np.float64]:
    """Z-scores `values` against `null`, whose first axis is the permutations. Where those do not vary it gives 0."""
    spread = null.std(0, ddof=1)
    z: NDArray[np.float64] = (values - null.mean(0)) / np.where(spread > 1e-6, spread, np.inf)
    return z


class _ZScores(NamedTuple):
    """The z of each statistic, and of their sum. The test's z is the largest."""

    images: float
    repeats: float
    both: float


class PermutationTest:
    """Tests some sessions as one. Only their rows are permuted, and the other sessions' trials help as they stand."""

    def __init__(self, trials: SignalTrials, sessions: Collection[int]) -> None:
        tested = np.isin(trials.sessions, list(sessions))
        self._trials = trials
        self._is_one_session = len(np.unique(trials.sessions)) == 1
        self._session_rows = [np.flatnonzero(trials.sessions == each) for each in np.unique(trials.sessions[tested])]
        self._as_given = np.arange(len(tested))
        self._by_images = _Statistic(trials.image_weights, tested, trials.usable)
        self._by_repeats = _Statistic(trials.repeat_weights, tested, trials.usable)
        self._permutations = circular_shifts(self._session_rows, len(tested))
        self._null = np.array([self._statistics(pairing) for pairing in self._permutations])

    def _statistics(self, pairing: Integers) -> NDArray[np.float64]:
        similarity = self._trials.similarity
        return np.array([self._by_images(similarity, pairing), self._by_repeats(similarity, pairing)])

    def _z_scores(self, pairing: Integers) -> _ZScores:
        each = _standardised(self._statistics(pairing), self._null)
        both = _standardised(each.sum(), _standardised(self._null, self._null).sum(1))
        return _ZScores(images=float(each[0]), repeats=float(each[1]), both=float(both))

    def _ceiling(self) -> float:
        """Gives the z of betas that fit the table perfectly. It is low where the permutations resemble the table."""
        ceiling = 0.0
        for statistic in (self._by_images, self._by_repeats):
            if statistic.rows.any():
                perfect = self._trials.without_lag_means(statistic.weights / abs(statistic.weights).max())
                values = np.array([statistic(perfect, pairing) for pairing in (self._as_given, *self._permutations)])
                ceiling = max(ceiling, float(_standardised(values[0], values[1:])))
        return ceiling

    def _has_regular_order(self) -> bool:
        """Says whether a response may be there and not show, since it would look like drift or a rhythm."""
        return self._trials.is_blocked or self._ceiling() < _LOWEST_CEILING

    def _possible_errors(self) -> Iterator[tuple[Problem, Integers]]:
        """Yields the pairing of every shift of the whole table and, in a session by itself, every swap of two runs."""
        for shift in SHIFTS:
            pairing = self._as_given.copy()
            for rows in self._session_rows:
                pairing[rows] = np.roll(rows, -shift)
            yield Problem("shifted_trials", {"shift": shift, "first_row": None, "last_row": None}), pairing
        if self._is_one_session:
            for runs, pairing in run_swaps(self._trials.runs).items():
                yield Problem("swapped_runs", {"runs": runs}), pairing

    def _clerical_error(self, z_as_given: float) -> Problem | None:
        """Finds the shift or swap that clearly beats both chance and the table as given, if any does."""
        tried = ((max(self._z_scores(pairing)), error, pairing) for error, pairing in self._possible_errors())
        z, error, pairing = max(tried, key=lambda each: each[0])
        margin = max(_ERROR_MARGIN, 0.2 * z_as_given)  # A z that is far above chance is itself less exact.
        if not z > max(_ERROR_Z, z_as_given + margin):
            return None
        located = self._locate(pairing)
        if located and located.code == error.code:
            return located
        return Problem(error.code, error.details | {"z": z, "z_as_given": z_as_given})

    def _locate(self, pairing: Integers) -> Problem | None:
        """Finds a shifted stretch, swapped runs or runs at chance in a session, most of which `pairing` gets right."""
        if not self._is_one_session or self._has_regular_order():  # In blocks, neighbouring rows are too alike.
            return None
        trials = self._trials
        scores, shown = _cross_validated_scores(trials, pairing)
        if problem := check_alignment(scores, shown, trials.usable, trials.runs, expected=0.5).problem:
            return problem
        rows = np.flatnonzero((shown >= 0) & trials.usable[pairing])
        return _runs_at_chance(scores[pairing[rows], shown[rows]], trials.runs[rows])

    def _has_wrong_images(self, z_scores: _ZScores) -> bool:
        images = self._trials.images[self._by_images.rows]
        has_enough = len(images) >= ENOUGH_TRIALS and len(np.unique(images)) >= _ENOUGH_IMAGES
        only_repeats_agree = z_scores.images < _FAINT_Z and z_scores.repeats > 2 * SIGNAL_Z
        return has_enough and only_repeats_agree and not self._trials.is_blocked

    def _conclude(self, z_scores: _ZScores, trials: int) -> tuple[Signal, Basis, Problem | None]:
        z = max(z_scores)
        if error := self._clerical_error(z):
            return "absent", "problem", error
        if self._has_wrong_images(z_scores):
            return "absent", "problem", Problem("wrong_pictures", {"trials": trials})
        if z >= SIGNAL_Z:
            return "present", "images" if z_scores.images >= _FAINT_Z else "repeats", self._locate(self._as_given)
        if trials < ENOUGH_TRIALS:
            return "unknown", "too_few", None
        if self._has_regular_order():
            return "unknown", "regular_order", None
        if z >= _FAINT_Z:
            return "unknown", "faint", None
        return "absent", "problem", Problem("no_signal", {"trials": trials})

    def result(self) -> SignalResult:
        trials = int((self._by_images.rows | self._by_repeats.rows).sum())
        image_trials = int(self._by_images.rows.sum())
        if self._trials.confound:
            return SignalResult(0.0, "unknown", "confounded", trials, image_trials, self._trials.confound)
        if not self._permutations or not trials:
            return SignalResult(0.0, "unknown", "too_few", trials, image_trials, problem=None)
        z_scores = self._z_scores(self._as_given)
        signal, basis, problem = self._conclude(z_scores, trials)
        return SignalResult(max(z_scores), signal, basis, trials, image_trials, problem)


def design_problem(images: Integers, features: Floats, runs: Integers, drift: Drift | None) -> Problem | None:
    """Says why no score of a session would be unbiased, if that is so. The first arguments are `find_confound`'s."""
    problem = find_confound(images, features, runs)
    if problem is None and drift and not drift.is_adequate:
        return Problem("confounded_design", {"confound": "blocks"})
    return problem


def _parts(runs: Integers) -> list[slice]:
    """Divides a session into the fewest parts of about one size that can each be tested. A run's start is preferred."""
    count = -(-len(runs) // MAX_TRIALS)
    even_cuts = np.linspace(0, len(runs), count + 1).astype(int)
    run_starts = np.concatenate([[0], np.flatnonzero(np.diff(runs)) + 1, [len(runs)]])
    cuts = run_starts[abs(run_starts[:, None] - even_cuts).argmin(0)]
    if not 0 < np.diff(cuts).min() <= np.diff(cuts).max() <= MAX_TRIALS:
        cuts = even_cuts
    return [slice(start, stop) for start, stop in pairwise(cuts.tolist())]


def _joined_shift(shifted: list[tuple[slice, Problem]], trials: int) -> Problem:
    """Gives the first part's shift, in the session's rows, as far as the following parts continue it."""
    (first_part, first), *later = shifted
    last_part, last = first_part, first
    for part, problem in later:
        is_unbroken = part.start == last_part.stop and last.details["last_row"] is problem.details["first_row"] is None
        if is_unbroken and problem.details["shift"] == first.details["shift"]:
            last_part, last = part, problem
    first_row = first_part.start + (first.details["first_row"] or 0)
    last_row = last_part.stop - 1 if last.details["last_row"] is None else last_part.start + last.details["last_row"]
    rows = {"first_row": first_row or None, "last_row": last_row if last_row < trials - 1 else None}
    return Problem(first.code, first.details | rows)


def session_result(runs: Integers, trials_of_part: Callable[[slice], SignalTrials]) -> SignalResult:
    """Tests one session. A long one is tested in parts, and a problem in any of them is the session's."""
    parts = _parts(runs)
    results = [PermutationTest(trials, trials.sessions[:1]).result() for trials in map(trials_of_part, parts)]
    if len(results) == 1:
        return results[0]
    problems = [(part, result.problem) for part, result in zip(parts, results, strict=True) if result.problem]
    problem = next((problem for _, problem in problems if problem.code != "no_signal"), None)
    if problem and problem.code == "shifted_trials":
        problem = _joined_shift([pair for pair in problems if pair[1].code == problem.code], len(runs))
    best = max(results, key=lambda result: (result.basis == "confounded", result.signal == "present", result.z))
    if problems and not problem and best.signal == "present":
        at_chance = dict.fromkeys(run for part, _ in problems for run in runs[part].tolist())
        problem = Problem("run_at_chance", {"runs": list(at_chance)})
    if best.basis == "confounded":
        problem = best.problem
    trials = sum(result.trials for result in results)
    image_trials = sum(result.image_trials for result in results)
    return replace(best, trials=trials, image_trials=image_trials, problem=problem or best.problem)


def _one_per_trial(values: ArrayLike, name: str, trials: int, kinds: str, entry: str) -> NDArray[np.generic]:
    """Refuses anything but an array with an entry for each trial, of one of NumPy's `kinds` of type."""
    expected = f"{name} must have {entry} for each of the {trials:,} trials"
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError("invalid_array", f"{expected}. ({error})") from error
    if array.shape != (trials,):
        raise InputError("invalid_shape", f"{expected}, but its shape is {array.shape}.")
    if array.dtype.kind not in kinds:
        raise InputError("invalid_dtype", f"{expected}, but its type is {array.dtype}.")
    return array


def _prepared(betas: torch.Tensor, features: torch.Tensor, runs: Integers, usable: Mask, part: slice) -> SignalTrials:
    """Z-scores a `part` of a session, finds its repeats, and removes the drift of a blocked design, as a study does."""
    betas, features, runs, usable = betas[part], features[part], runs[part], usable[part]
    if (found := np.count_nonzero(usable)) < MIN_REFERENCE_TRIALS:
        raise InputError(
            "too_few_trials",
            f"A session needs at least {MIN_REFERENCE_TRIALS} usable trials to be z-scored, but this one has {found}.",
        )
    rows = torch.from_numpy(np.flatnonzero(usable))
    z_scores = z_score(betas, rows)
    table = ImageTable.empty_for(features[rows], has_places=None)
    shown = table.add(features[rows])
    images = np.full(len(betas), -1)
    images[usable] = shown.numpy()

    sample = table.features.flatten(1)[:, :: 1 + features.shape[1] // _SAMPLED_FEATURES][shown].float()
    drift = None
    if is_blocked(shown, sample):
        drift = Drift.fit(z_scores[rows], rows, torch.from_numpy(runs)[rows], sample)
        z_scores = drift.removed(z_scores, rows, torch.from_numpy(runs))
    kernel = image_kernel(table.features, table.has_places)
    confound = design_problem(images, sample.numpy(), runs, drift)
    sessions = np.zeros_like(runs)
    return SignalTrials(z_scores.float().numpy(), usable, sessions, runs, images, images, kernel, bool(drift), confound)


def signal_test(
    betas: ArrayLike, features: ArrayLike, runs: ArrayLike | None = None, *, usable: ArrayLike | None = None
) -> SignalResult:
    """Tests whether one session's betas hold a response to its images, and looks for a shifted table or swapped runs.

    It is a permutation test that needs no fitted model. For a pairing p of the table's rows with the trials,

        T(p) = sum over i < j of w[i, j] * s[p(i), p(j)] / ||w||
        z = (T(as given) - mean of T(null)) / standard deviation of T(null)

    Here s is the correlation between two trials' z-scored, whitened betas, after subtracting each run's mean pattern
    and the mean correlation at each lag. There are two sets of weights w: those of leave-one-image-out ridge regression
    on the features, and 1 for each pair of repeats. The null pairings are up to 100 circular shifts of the table,
    forwards or reversed, which keep the design's blocks and the betas' drift. The result's z is the largest of three:
    that of each set of weights, and that of the sum of those two.

    A signal is present from z = 3.3. It is absent if z is below 2.33 in 400 trials or more, or if the table fits far
    better when it is shifted by up to five rows or has two runs swapped. A session of over 3,000 trials is tested in
    parts. Repeats at the same place in their runs do not count, and nor does a row of betas that is a copy of another.

    Args:
        betas: Trials x voxels, in any units and in the order of the scan. NaN stands for a missing voxel.
        features: A row for each trial, from `embed_images` or your own. Equal rows are repeats of one image.
        runs: Each trial's run, as an integer. Without it, the session is one run.
        usable: False for each trial to leave out, as a study leaves out test trials and outliers. Unlike deleting
            rows, that keeps the lags between the other trials. Fill a trial that has no data with zeros.

    Example:
        >>> import numpy as np
        >>> from voxelkeep.qc import signal_test
        >>> random = np.random.default_rng(0)
        >>> features = random.normal(size=(200, 8))
        >>> betas = features @ random.normal(size=(8, 50)) + 3 * random.normal(size=(200, 50))
        >>> result = signal_test(betas, features)
        >>> result.signal, result.basis, result.z > 10
        ('present', 'images', True)
        >>> late = signal_test(np.roll(betas, 1, axis=0), features)
        >>> late.signal, late.problem.code, late.shift
        ('absent', 'shifted_trials', 1)
    """
    matrix = validate_betas(betas, None, "betas")
    rows = validate_features(features, None)
    count = len(matrix)
    if len(rows) != count:
        raise InputError(
            "trial_count_mismatch",
            f"betas has {count:,} rows and features has {len(rows):,}. Give a row of features for each trial, and "
            "repeat the row for an image that was shown again.",
        )
    run_numbers = np.zeros(count) if runs is None else _one_per_trial(runs, "runs", count, "iu", "an integer")
    is_usable = np.ones(count) if usable is None else _one_per_trial(usable, "usable", count, "b", "True or False")
    kept = is_usable.astype(bool)
    originals = kept & ~copied_rows(matrix.double().numpy(), kept)
    if kept.sum() > 1 and not z_score(matrix, torch.from_numpy(np.flatnonzero(kept)))[torch.from_numpy(kept)].any():
        raise InputError("constant_betas", "No voxel in betas varies across trials.")
    run_of_trial = run_numbers.astype(np.int64)
    return session_result(run_of_trial, partial(_prepared, matrix, rows, run_of_trial, originals))
