"""Rehearsal: a fixed share of each earlier session is kept, and learned again with the new ones."""

from dataclasses import replace

import torch

from voxelkeep.learning.trials import Lesson, TrainingSession


def _sample_of(session: TrainingSession, share: float, seed: int) -> TrainingSession:
    """Draws a share of a session's trials. Which ones depends on `seed` alone, not on other random draws."""
    generator = torch.Generator().manual_seed(seed)
    count = round(share * len(session))
    rows = torch.randperm(len(session), generator=generator)[:count]
    return replace(session, images=session.images[rows], read_betas=lambda: session.read_betas()[rows])


def with_rehearsal(lesson: Lesson, share: float, seed: int) -> Lesson:
    """Adds a share of each earlier session to the lesson's new ones. The same trials are kept at every step."""
    rehearsed = [_sample_of(session, share, seed * 100_003 + place) for place, session in enumerate(lesson.earlier)]
    return replace(lesson, new=[*lesson.new, *rehearsed])
