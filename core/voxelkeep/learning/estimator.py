"""The base class of `EncodingModel` and `ContinualNetwork`: their parameters, input validation and scoring.

A script fits an estimator on NumPy arrays. A study calls `learn` with a `LearningStep`, and gets a `FitResult`.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from voxelkeep.errors import InputError, NotFitted
from voxelkeep.learning.data import TrainingData, Trials
from voxelkeep.learning.decoders import Decoder, LinearDecoder, Tuning, evidence_by_place, image_key
from voxelkeep.learning.device import Device, choose_device, cpu
from voxelkeep.learning.feature_grid import TOKENS, is_grid_width
from voxelkeep.learning.loop import Checkpoints
from voxelkeep.learning.preprocessing import Scaling
from voxelkeep.learning.recipes import Recipe
from voxelkeep.learning.training_record import TrainingRecord
from voxelkeep.metrics.input_checks import real_array
from voxelkeep.progress import Progress
from voxelkeep.qc.results import MIN_REFERENCE_TRIALS

Floats = NDArray[np.float32]
DeviceChoice = Literal["auto", "cpu"]

_MAX_VARIANCE_SHARE = 0.999  # of one column of features
NO_IMAGE = -1  # No image has this key.
_VALIDATION_ONE_IN = 9  # as in a study, where validation images are a ninth of those that are not test images


@dataclass(frozen=True)
class FitResult:
    """A trained decoder, with the hyperparameters that its fit chose and notes for the operator."""

    decoder: Decoder
    chosen: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    donors: list[int] = field(default_factory=list)  # the ids of the subjects that it borrowed from
    # Only `linear` has the next two. For each cross-validated fold, a decoder on the same axes that left it out.
    folds: Sequence[LinearDecoder] = ()
    # The betas (axes x voxels) that are expected for a unit of each axis, fitted without the validation images.
    patterns: Tensor | None = None
    training: TrainingRecord | None = None  # of a network


@dataclass(frozen=True)
class LearningStep:
    """The inputs of one learning step, in an update or a comparison."""

    recipe: Recipe
    training_data: TrainingData
    device: Device
    parent: FitResult | None = None  # None in the first step
    guide: FitResult | None = None  # the decoder that the recipe builds on, learned on the same sessions
    checkpoints: Checkpoints | None = None
    donors: Mapping[int, Tuning] = field(default_factory=dict)  # other subjects' tuning, by their ids


def _matrix(values: ArrayLike, name: str, *axes: str) -> Tensor:
    """Copies a matrix of real numbers into a tensor. Types of up to four bytes become float32, and others float64."""
    array = real_array(values, name, *axes)
    if not array.size:
        raise InputError("invalid_shape", f"{name} is empty. Its shape is {array.shape}.")
    return torch.from_numpy(np.array(array, np.float64 if array.dtype.itemsize > 4 else np.float32, order="C"))


def validate_betas(betas: ArrayLike, voxels: int | None, name: str) -> Tensor:
    """Validates betas (trials x voxels), in which NaN is a missing voxel. `voxels` is how many a fitted model has."""
    matrix = _matrix(betas, name, "trials", "voxels")
    if voxels not in (None, matrix.shape[1]):
        raise InputError(
            "voxel_count_mismatch",
            f"The model was fitted on {voxels:,} voxels, but {name} has {matrix.shape[1]:,} columns.",
        )
    if matrix.isinf().any():
        raise InputError("not_finite", f"{name} holds infinite values. Use NaN for a voxel that is missing.")
    if len(empty := matrix.isnan().all(1).nonzero()):
        raise InputError(
            "empty_trial", f"Row {int(empty[0])} of {name} is all NaN. Leave out the trials that have no data."
        )
    return matrix


def validate_features(features: ArrayLike, width: int | None, name: str = "features") -> Tensor:
    """Validates features (images x features). `width` is how many a fitted model has."""
    matrix = _matrix(features, name, "images", "features")
    if width not in (None, matrix.shape[1]):
        raise InputError(
            "feature_count_mismatch",
            f"The model was fitted on {width:,} features, but {name} has {matrix.shape[1]:,} columns.",
        )
    if not matrix.isfinite().all():
        raise InputError("not_finite", f"{name} holds NaN or infinite values.")
    return matrix


@dataclass
class ImageTable:
    """The distinct images that an estimator has been given, in the order in which they first came."""

    has_places: bool
    offset: Tensor  # With `scale`, it brings features of any size into the range of float16.
    scale: float
    features: Tensor  # images x tokens x channels
    keys: Tensor

    @staticmethod
    def empty_for(features: Tensor, has_places: bool | None) -> "ImageTable":
        """Makes an empty table for features like these. If `has_places` is None, it is inferred from their width."""
        width = features.shape[1]
        if has_places and width % TOKENS:
            raise InputError(
                "no_token_grid",
                f"Receptive fields need {TOKENS} tokens in each row of features, each with the same channels, but "
                f"{width:,} columns are not divisible by {TOKENS}.",
            )
        has_places = is_grid_width(width) if has_places is None else has_places
        if (features == features[0]).all():
            raise InputError(
                "too_few_images", "Every row of features is the same. At least two different images are needed."
            )
        offset = features.mean(0)
        scale = float((features - offset).abs().max())
        variances = (features - offset).div_(scale).square_().mean(0)
        if variances.count_nonzero() > 1 and variances.max() > _MAX_VARIANCE_SHARE * variances.sum():
            raise InputError(
                "unscaled_features",
                f"Column {int(variances.argmax())} of features has nearly all of their variance, so the others would "
                "be ignored. If the columns are in different units, standardise them first.",
            )
        tokens = TOKENS if has_places else 1
        empty = torch.zeros(0, tokens, width // tokens, dtype=torch.float16)
        return ImageTable(has_places, offset, scale, empty, torch.zeros(0, dtype=torch.int64))

    def keys_of(self, features: Tensor) -> Tensor:
        """Gives each row of `features` (images x features) a key that only equal rows share."""
        rows = (features.double() + 0).numpy()  # Adding zero turns -0.0 into 0.0.
        return torch.tensor([image_key(hashlib.sha256(row).hexdigest()) for row in rows])

    def scaled(self, features: Tensor) -> Tensor:
        """Scales features (images x features), and reshapes them to images x tokens x channels."""
        scaled = (features - self.offset).div_(self.scale).half()
        if not scaled.isfinite().all():
            raise InputError(
                "feature_scale_mismatch", "These features are far larger than those that the model was first fitted on."
            )
        return scaled.view(-1, *self.features.shape[1:])

    def add(self, features: Tensor) -> Tensor:
        """Adds the new images among `features` (trials x features), and returns each trial's row in the table."""
        keys = self.keys_of(features).tolist()
        row_of = {key: row for row, key in enumerate(self.keys.tolist())}
        new = {key: trial for trial, key in enumerate(keys) if key not in row_of}
        new_keys = sorted(new)
        self.features = torch.cat([self.features, self.scaled(features[[new[key] for key in new_keys]])])
        self.keys = torch.cat([self.keys, torch.tensor(new_keys, dtype=torch.int64)])
        row_of |= {key: row for row, key in enumerate(new_keys, len(row_of))}
        return torch.tensor([row_of[key] for key in keys])


class Estimator(ABC):
    """A brain-to-image model on NumPy arrays, with scikit-learn's conventions.

    A study trains the same classes through `learn`, which takes trials that are already checked and z-scored.
    """

    receptive_fields: bool | None
    device: DeviceChoice

    def __init__(self, **parameters: Any) -> None:
        self._parameter_names = list(parameters)
        vars(self).update(parameters)
        self._reset()

    def _reset(self) -> None:
        self._learned: FitResult | None = None
        self._images: ImageTable | None = None
        self._scaling: Scaling | None = None  # of the latest session
        self._donors: dict[int, Tuning] = {}
        self._is_restored = False

    def _copy_state(self) -> None:
        """Copies the state that a fit changes in place, so that the old state can be put back."""
        self._images = copy(self._images)

    @contextmanager
    def _all_or_nothing(self, afresh: bool) -> Iterator[None]:
        """Wraps a fit, and leaves the estimator as it was if the fit is refused, fails or is interrupted."""
        if self._is_restored and not afresh:
            raise InputError(
                "stored_version",
                "partial_fit cannot continue from a study's model version, which does not store its training data. "
                "Import the session into the study and update it, or call fit to train from scratch.",
            )
        before = dict(vars(self))
        try:
            if afresh:
                self._reset()
            else:
                self._copy_state()
            yield
        except BaseException:
            vars(self).update(before)
            raise

    @abstractmethod
    def learn(self, step: LearningStep, progress: Progress) -> FitResult:
        """Learns one step, under the step's recipe."""

    def restore(self, learned: FitResult, images: ImageTable, scaling: Scaling) -> Self:
        """Takes the fitted state of a study's version, and returns the estimator."""
        self._learned = learned
        self._images = images
        self._scaling = scaling
        self._is_restored = True
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Returns the constructor's arguments by name. `deep` is there for scikit-learn, and changes nothing."""
        return {name: getattr(self, name) for name in self._parameter_names}

    def set_params(self, **parameters: Any) -> Self:
        """Changes some of the constructor's arguments for the next fit, and returns the estimator."""
        try:
            changed = type(self)(**self.get_params() | parameters)
        except TypeError as error:
            raise InputError("unknown_setting", f"{type(self).__name__} has no such setting. ({error})") from error
        self._parameter_names = changed._parameter_names
        vars(self).update(parameters)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._learned is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.base import BaseEstimator  # Only scikit-learn calls this, so it is loaded by then.

        return BaseEstimator().__sklearn_tags__()

    def __repr__(self) -> str:
        defaults = type(self)().get_params()
        changed = [f"{name}={value!r}" for name, value in self.get_params().items() if value != defaults.get(name)]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _recipe_settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.get_params().items() if name not in ("receptive_fields", "device")}

    def _choose_device(self) -> Device:
        if self.device not in ("auto", "cpu"):
            raise InputError("invalid_setting", f"device must be 'auto' or 'cpu', not {self.device!r}.")
        return cpu() if self.device == "cpu" else choose_device()

    def _prepare_session(self, betas: Tensor, features: ArrayLike) -> tuple[ImageTable, Trials, Trials]:
        """Z-scores a session, and adds its images. It returns all images, and the training and validation trials."""
        rows = validate_features(features, len(self._images.offset) if self._images else None)
        if len(rows) != len(betas):
            raise InputError(
                "trial_count_mismatch",
                f"betas has {len(betas):,} rows and features has {len(rows):,}. Give a row of features for each trial, "
                "and repeat the row for an image that was shown again.",
            )
        if len(betas) < MIN_REFERENCE_TRIALS:
            raise InputError(
                "too_few_trials",
                f"A session needs at least {MIN_REFERENCE_TRIALS} trials to be z-scored, but this one has "
                f"{len(betas)}.",
            )
        if self._images and self.receptive_fields not in (None, self._images.has_places):
            raise InputError(
                "setting_fixed", "receptive_fields cannot change between sessions. Call fit to train from scratch."
            )
        images = self._images or ImageTable.empty_for(rows, self.receptive_fields)
        shown = images.add(rows)
        self._images = images
        self._scaling = Scaling.of(betas.clone())
        if not self._scaling.scale.any():
            raise InputError("constant_betas", "No voxel in betas varies across trials.")
        trials = Trials(self._scaling.apply(betas), shown)
        is_validation = images.keys[shown] % _VALIDATION_ONE_IN == 0
        return images, trials[~is_validation], trials[is_validation]

    def _checked_betas(self, betas: ArrayLike, name: str = "betas") -> Tensor:
        return validate_betas(betas, len(self._scaling.mean) if self._scaling else None, name)

    def _set_donors(self, donors: Sequence["Estimator"] | None, images: ImageTable) -> None:
        """Stores each donor's tuning. None keeps the current donors."""
        if donors is None:
            return
        if not isinstance(donors, Sequence):
            raise InputError("invalid_argument", "donors must be a list of fitted encoding models.")
        self._donors = {}
        for number, donor in enumerate(donors):
            decoder = donor._decoder if isinstance(donor, Estimator) else None
            if not isinstance(decoder, LinearDecoder) or decoder.tuning is None:
                raise InputError("invalid_donor", "Each donor must be an EncodingModel that has been fitted.")
            if donor._fitted_images.features.shape[1:] != images.features.shape[1:]:
                raise InputError(
                    "donor_feature_mismatch",
                    f"Donor {number} was fitted on a different kind of features, so its weights cannot be transferred.",
                )
            self._donors[number] = decoder.tuning

    @property
    def _fit(self) -> FitResult:
        if self._learned is None:
            raise NotFitted(f"This {type(self).__name__} has not been fitted yet. Call fit or partial_fit first.")
        return self._learned

    @property
    def _decoder(self) -> Decoder:
        return self._fit.decoder

    @property
    def _fitted_images(self) -> ImageTable:
        assert self._fit and self._images
        return self._images

    @property
    def _encoding_model(self) -> LinearDecoder:
        if self._decoder.encoding_model is None:
            raise InputError(
                "no_encoding_model", "A network with guide='none' has no encoding model to predict responses from."
            )
        return self._decoder.encoding_model

    @property
    def settings_(self) -> dict[str, float]:
        """The hyperparameters that the latest fit chose, such as the ridge penalty."""
        return dict(self._fit.chosen)

    def _trial_vectors(self, betas: ArrayLike, baseline: ArrayLike | None) -> Tensor:
        decoder = self._decoder
        scaling = self._scaling
        if baseline is not None:
            reference = self._checked_betas(baseline, "baseline")
            if len(reference) < MIN_REFERENCE_TRIALS:
                raise InputError(
                    "too_few_trials",
                    f"baseline needs at least {MIN_REFERENCE_TRIALS} trials, but it has {len(reference)}.",
                )
            scaling = Scaling.of(reference)
        assert scaling
        return decoder.embed_trials(scaling.apply(self._checked_betas(betas)))

    def _candidates(self, candidates: ArrayLike) -> tuple[Tensor, Tensor]:
        """Returns the candidates as images x tokens x channels, and the keys for their leave-one-out correction."""
        images = self._fitted_images
        rows = validate_features(candidates, len(images.offset), "candidates")
        keys = images.keys_of(rows)
        # If all were learned, none has an advantage, and each image's own trials describe it best.
        if torch.isin(keys, images.keys).all():
            keys.fill_(NO_IMAGE)
        return images.scaled(rows), keys

    def _scores(self, trials: Tensor, candidates: ArrayLike) -> Tensor:
        features, left_out = self._candidates(candidates)
        return (trials @ self._decoder.embed_as_unseen(features, left_out).T).cpu()

    def decision_function(self, betas: ArrayLike, candidates: ArrayLike, baseline: ArrayLike | None = None) -> Floats:
        """Scores each trial against each candidate image. A higher score is a better match.

        Where some candidates were learned and others are new, the learned ones are scored as if they had been left
        out, so that they have no advantage.

        Args:
            betas: Trials x voxels, in the units of the latest session that was fitted.
            candidates: Images x features.
            baseline: Trials x voxels to z-score `betas` by, for a scan that has other means or units.

        Returns:
            An array of trials x candidates.
        """
        return self._scores(self._trial_vectors(betas, baseline), candidates).numpy()

    def predict(self, betas: ArrayLike, candidates: ArrayLike, baseline: ArrayLike | None = None) -> NDArray[np.intp]:
        """Returns, for each trial, the row of its best candidate. The arguments are those of `decision_function`."""
        best: NDArray[np.intp] = self.decision_function(betas, candidates, baseline).argmax(1)
        return best

    def predict_proba(
        self, betas: ArrayLike, candidates: ArrayLike, baseline: ArrayLike | None = None, repeats: ArrayLike = 1
    ) -> NDArray[np.float64]:
        """Computes the probability that each candidate is the image that was seen, given that one of them is.

        The probabilities are calibrated on images that were held out of the fit, and so hold for new images.

        Args:
            betas: Trials x voxels, as in `decision_function`.
            candidates: Images x features.
            baseline: As in `decision_function`.
            repeats: If rows of `betas` are means of several trials like those that were fitted, their number: one
                number for all rows, or one for each.

        Returns:
            An array of trials x candidates, in which each row sums to 1.
        """
        trials = self._trial_vectors(betas, baseline)
        counts = np.asarray(repeats)
        if counts.dtype.kind not in "iuf" or counts.shape not in ((), (len(trials),)) or not (counts >= 1).all():
            raise InputError(
                "invalid_argument", "repeats must be a number of at least 1, or a list with one for each row of betas."
            )
        scores = self._scores(trials, candidates).double()
        return self._decoder.logits(scores, trials, torch.tensor(counts).float()).softmax(1).numpy()

    def evidence(self, betas: ArrayLike, candidates: ArrayLike, baseline: ArrayLike | None = None) -> Floats:
        """Splits each score over the places of the candidate image. The arguments are those of `decision_function`.

        A positive value favours the candidate. The sum over the places is the score, up to a constant that is
        the same for all of a trial's candidates.

        Returns:
            An array of trials x candidates x 7 x 7, laid out as the image is: its first row is at the top.
        """
        model = self._encoding_model
        if not self._fitted_images.has_places:
            raise InputError(
                "no_token_grid",
                "Evidence by image location needs features on a spatial grid, such as those from embed_images.",
            )
        features, keys = self._candidates(candidates)
        responses = model.responses_by_place(features)
        assert model.own_shares
        responses -= model.own_shares.of(keys)[:, None] / responses.shape[1]
        trials = self._trial_vectors(betas, baseline)[:, model.embedding_axes]
        return evidence_by_place(trials, responses[None]).cpu().numpy()

    def predict_responses(self, candidates: ArrayLike) -> NDArray[np.float64]:
        """Predicts every voxel's beta for each image, in the units of the latest session that was fitted.

        It is the encoding model's prediction on the axes that it keeps. A voxel that the latest session lacks has NaN.

        Args:
            candidates: Images x features.

        Returns:
            An array of candidates x voxels.
        """
        model = self._encoding_model
        assert model.voxel_model and self._scaling
        features, _ = self._candidates(candidates)
        responses = model.embed_images(features)[:, model.embedding_axes]
        return self._scaling.undo((responses @ model.voxel_model.patterns.float()).cpu().double()).numpy()

    @property
    def fields_(self) -> Floats | None:
        """Each voxel's receptive field, as voxels x 3, or None for features without places.

        The columns are x, y and size. The first two are fractions of the image from its centre, with x positive to
        the right and y upwards. The size is a standard deviation. A voxel that is not clearly predicted has NaN.
        """
        fields = self._decoder.receptive_fields
        return None if fields is None else fields.cpu().numpy().copy()
