"""Rehearsal: a fixed share of each earlier session is kept, and learned again with the new ones."""

from dataclasses import replace

import torch

from voxelkeep.learning.trials import Lesson, TrainingSession


def _kept(session: TrainingSession, share: float, seed: int) -> TrainingSession:
    rows = torch.randperm(len(session), generator=torch.Generator().manual_seed(seed))[: round(share * len(session))]
    return replace(session, images=session.images[rows], read_betas=lambda: session.read_betas()[rows])


def with_rehearsal(lesson: Lesson, share: float, seed: int) -> Lesson:
    """The same trials are kept at every step."""
    kept = [_kept(session, share, seed * 100_003 + place) for place, session in enumerate(lesson.earlier)]
    return replace(lesson, new=[*lesson.new, *kept])
