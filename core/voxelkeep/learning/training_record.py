"""The record of a network's training. A study stores it, so this file needs no torch."""

from pydantic import BaseModel


class TrainingRecord(BaseModel, frozen=True):
    """How a network's update went. Each loss term is weighted, and is its mean since the previous entry."""

    steps: list[int]  # of the optimiser, at which the entries end
    contrastive: list[float]  # DCL, or the loss that the recipe names in its place
    protection: list[float]  # AFM, or the recipe's other protection. Empty where there was none
    replay: list[float]  # generative replay. Empty where there was none
    session_weights: list[float]  # each new session's weight in DCL
    # The mean angle, in degrees, between each of three layers and the parent's, on the new trials. Empty without one.
    angles: list[float]
