"""Finds the odd one out among a subject's sessions, from the recorded comparisons of their tuning.

Sessions that agree, directly or through others, form a group. Where two groups disagree, the smaller is flagged, and
both are if they are of one size. This is worked out whenever it is read, so it follows exclusions and corrections.
"""

from collections.abc import Iterator
from typing import NamedTuple

from voxelkeep.display import wording
from voxelkeep.store.records import Flag
from voxelkeep.store.tables import SessionRow

DISAGREES = "sessions_disagree"


def _recorded(session: SessionRow) -> dict[str, bool | None]:
    agreement: dict[str, bool | None] = (session.evidence or {}).get("agreement", {})
    return agreement


def comparisons_of(session: SessionRow) -> Iterator[tuple[SessionRow, bool | None]]:
    """Yields each session in use with which this one was compared, and whether they agree."""
    recorded = _recorded(session)
    if recorded and session.state != "excluded":
        for other in session.subject.included_sessions:
            if str(other.id) in recorded:
                yield other, recorded[str(other.id)]


def _group_of(session: SessionRow) -> list[SessionRow]:
    group = [session]
    for member in group:
        group.extend(other for other, agrees in comparisons_of(member) if agrees and other not in group)
    return group


class Standing(NamedTuple):
    """A session's group, and the largest group that disagrees with it."""

    group: list[SessionRow]
    rivals: list[SessionRow]

    @property
    def is_odd(self) -> bool:
        return len(self.group) < len(self.rivals)

    @property
    def prevails(self) -> bool:
        return len(self.group) > len(self.rivals) > 0


def standing_of(session: SessionRow) -> Standing:
    if not _recorded(session) or not any(False in _recorded(other).values() for other in session.subject.sessions):
        return Standing([session], [])
    group = _group_of(session)
    opposed = {other: None for member in group for other, agrees in comparisons_of(member) if agrees is False}
    return Standing(group, max((_group_of(other) for other in opposed if other not in group), key=len, default=[]))


def _is_accepted(session: SessionRow) -> bool:
    return any(flag.code in (DISAGREES, "at_chance") for flag in session.flags.accepted)


def is_outvoted(session: SessionRow) -> bool:
    """Says whether a session is the odd one out, and nobody has accepted that."""
    return standing_of(session).is_odd and not _is_accepted(session)


def disagreement_flags(session: SessionRow) -> Iterator[Flag]:
    """Flags a session unless its group outnumbers those that disagree with it. Accepting one side breaks a tie."""
    standing = standing_of(session)
    if not standing.rivals or standing.prevails:
        return
    rivals = wording.sessions(sorted(rival.number for rival in standing.rivals))
    finding = f"This session's voxels respond to the images, but not as they do in {rivals}"
    causes = "be from another person, be misaligned, or have its voxels in a different order"
    if standing.is_odd:
        yield Flag(
            code=DISAGREES, message=f"{finding}, which agree with each other. This session may {causes}.", holds=True
        )
    elif _is_accepted(session) or not all(map(_is_accepted, standing.rivals)):
        message = f"{finding}. Either scan may {causes}. Exclude or correct the wrong one, or wait for another session."
        yield Flag(code=DISAGREES, message=message, holds=True)
