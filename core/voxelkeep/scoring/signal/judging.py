"""Says whether sessions hold a response to their pictures, and names the slip if another pairing fits better."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from voxelkeep.records import ENOUGH_TRIALS, PRESENT_STRENGTH, Basis, Evidence, Flag
from voxelkeep.scoring.alignment import SHIFTS, run_swaps, shift_flag, swap_flag
from voxelkeep.scoring.signal import expecting
from voxelkeep.scoring.signal.fit import Fit, Fitting
from voxelkeep.scoring.signal.locating import located_flags
from voxelkeep.scoring.signal.showings import Integers, Showings, trial_likeness
from voxelkeep.states import Signal

# Strengths, in standard deviations above chance.
_HINT = 2.33  # Above this, a signal is not called absent.
_SLIP = 5.0  # It is higher than for a signal, since many slips are tried.
_SLIP_MARGIN = 4.0  # over the table as handed over
_LEAST_CEILING = 7.0
_ENOUGH_IMAGES = 200  # to expect that similar pictures have similar betas


class _Slip(NamedTuple):
    """Another pairing than the table's, with the flag that names it."""

    strength: float
    pairing: Integers
    flag: Flag


def _contrast(strength: float, as_given: Fit) -> str:
    before = max(0, as_given.strength)
    return f"they fit {strength:.0f} standard deviations above chance, against {before:.0f} as handed over"


def _no_signal_flag(trials: int) -> Flag:
    message = (
        f"The betas hold no response to the pictures, in {trials:,} trials. Check that the table and the betas are "
        "of the same scan and in the same order, and that the mask covers visual cortex."
    )
    return Flag(code="no_signal", message=message, holds=True)


def _wrong_pictures_flag(trials: int) -> Flag:
    message = (
        f"Repeats agree, but the betas have nothing to do with what the pictures show, in {trials:,} trials. The "
        "table's names may lead to other files than were shown, as when ids count from 0 and files from 1."
    )
    return Flag(code="wrong_pictures", message=message, holds=True)


class Judge:
    """Judges any of some sessions, with the help of the others."""

    def __init__(self, showings: Showings) -> None:
        self._showings = showings
        self._likeness = trial_likeness(showings)
        self._weights = [expecting.by_pictures(showings), expecting.by_repeats(showings)]
        self._is_one_session = len(np.unique(showings.sessions)) == 1

    def _slips(self, fitting: Fitting, as_given: Fit) -> Iterator[_Slip]:
        """Tries every shift of the whole table and, in a session by itself, every swap of two runs."""
        for shift in SHIFTS:
            pairing = fitting.shifted(shift)
            strength = fitting.fit(pairing).strength
            yield _Slip(strength, pairing, shift_flag(shift, "", _contrast(strength, as_given)))
        if self._is_one_session:
            for first, second, pairing in run_swaps(self._showings.runs):
                strength = fitting.fit(pairing).strength
                yield _Slip(strength, pairing, swap_flag(first, second, _contrast(strength, as_given)))

    def _best_slip(self, fitting: Fitting, as_given: Fit) -> _Slip | None:
        """Finds the pairing that clearly beats both chance and the table as it is, if any does."""
        best = max(self._slips(fitting, as_given), key=lambda slip: slip.strength)
        # A strength that is far above chance is itself less exact.
        margin = max(_SLIP_MARGIN, 0.2 * as_given.strength)
        return best if best.strength > max(_SLIP, as_given.strength + margin) else None

    def _has_regular_order(self, fitting: Fitting) -> bool:
        """Says whether a response may be there and not show, since it would look like a slow change or a rhythm."""
        return self._showings.is_blocked or fitting.ceiling() < _LEAST_CEILING

    def _located(self, fitting: Fitting, pairing: Integers) -> list[Flag]:
        """Looks for a part that does not fit. In blocks, neighbouring rows are too alike for that."""
        if not self._is_one_session or self._has_regular_order(fitting):
            return []
        return located_flags(self._showings, self._likeness, self._weights, pairing)

    def _has_wrong_pictures(self, fitting: Fitting, fit: Fit) -> bool:
        images = self._showings.images[fitting.picture_rows]
        has_enough = len(images) >= ENOUGH_TRIALS and len(np.unique(images)) >= _ENOUGH_IMAGES
        is_only_repeats = fit.pictures < _HINT and fit.repeats > 2 * PRESENT_STRENGTH
        return has_enough and is_only_repeats and not self._showings.is_blocked

    def _conclude(self, fitting: Fitting, fit: Fit) -> tuple[Signal, Basis, list[Flag]]:
        trials = int(fitting.rows.sum())
        if not fitting.can_tell:
            return "unknown", "too_few", []
        if slip := self._best_slip(fitting, fit):
            located = self._located(fitting, slip.pairing)
            same_cause = [flag for flag in located if flag.code == slip.flag.code]
            return "absent", "doubt", same_cause or [slip.flag]
        if self._has_wrong_pictures(fitting, fit):
            return "absent", "doubt", [_wrong_pictures_flag(trials)]
        if fit.strength >= PRESENT_STRENGTH:
            basis: Basis = "pictures" if fit.pictures >= _HINT else "repeats"
            return "present", basis, self._located(fitting, fitting.as_given)
        if trials < ENOUGH_TRIALS:
            return "unknown", "too_few", []
        if self._has_regular_order(fitting):
            return "unknown", "regular_order", []
        if fit.strength >= _HINT:
            return "unknown", "faint", []
        return "absent", "doubt", [_no_signal_flag(trials)]

    def _fitting(self, sessions: Collection[int]) -> Fitting:
        judged = np.isin(self._showings.sessions, list(sessions))
        return Fitting(self._showings, self._likeness, self._weights, judged)

    def judge(self, sessions: Collection[int]) -> Evidence:
        """Judges some of the sessions as one."""
        fitting = self._fitting(sessions)
        fit = fitting.fit(fitting.as_given)
        signal, basis, flags = self._conclude(fitting, fit)
        return Evidence(
            signal=signal,
            basis=basis,
            strength=fit.strength,
            trials=int(fitting.rows.sum()),
            picture_trials=int(fitting.picture_rows.sum()),
            flags=flags,
        )
