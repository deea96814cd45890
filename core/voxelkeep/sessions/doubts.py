"""A session's flags, gathered from wherever they are found, and which of them an operator has accepted."""

from voxelkeep.records import PRESENT_STRENGTH, Flag
from voxelkeep.sessions.fit_flags import fit_flags
from voxelkeep.store.tables import SessionRow

WORSE_UPDATE = "worse_update"
# What a check may find wrong, the most telling first. One slip often shows as several of these.
_CAUSES = ("shifted_trials", "swapped_runs", "run_at_chance", "wrong_pictures", "at_chance", "no_signal")


def is_decoded_by_model(session: SessionRow) -> bool:
    """Says whether a model that had not learned the session decoded it above chance, and found nothing wrong."""
    check = session.check
    return bool(check and not check["flags"] and check.get("strength", 0) >= PRESENT_STRENGTH)


def _is_disproved(session: SessionRow, flag: Flag) -> bool:
    """Says whether the session's checks show an earlier doubt to be wrong. Fewer trials that show nothing do not."""
    if is_decoded_by_model(session):
        return True
    if flag.code == "at_chance" or session.evidence is None:  # Only a model can tell that it is this subject's.
        return False
    if flag.code == "wrong_pictures":
        return bool(session.evidence["basis"] == "pictures")
    return bool(session.evidence["signal"] == "present")


def check_flags(session: SessionRow) -> list[Flag]:
    """Gives the one most telling cause that the session's checks found, if they found any."""
    by_model = session.check["flags"] if session.check else []
    own = session.evidence["flags"] if session.evidence else []
    flags = [Flag(**flag) for flag in (*by_model, *own)]
    if is_decoded_by_model(session):  # A model sees fainter signals than the session alone shows.
        flags = [flag for flag in flags if flag.code not in ("no_signal", "wrong_pictures")]
    flags.sort(key=lambda flag: _CAUSES.index(flag.code))
    if session.evidence:  # Until it has been checked, it is not learned anyway.
        earlier = [Flag(**flag) for flag in session.earlier_flags]
        flags += [flag for flag in earlier if not _is_disproved(session, flag)]
    return flags[:1]


def carry_doubts(session: SessionRow, row: SessionRow) -> None:
    """Gives a new row with the same betas and table the doubts about a session, and which of them were accepted."""
    row.accepted_flags = session.accepted_flags
    by_model = session.check["flags"] if session.check else []
    is_own_doubt = session.evidence and not session.evidence["judged_with"] and not is_decoded_by_model(session)
    own = session.evidence["flags"] if session.evidence and is_own_doubt else []
    standing = [flag for flag in session.earlier_flags if not _is_disproved(session, Flag(**flag))]
    row.earlier_flags = [*by_model, *own, *standing]


def stored_flags(session: SessionRow) -> list[Flag]:
    """Lists the flags that are stored with a session: from its fit, its checks, its quality and its import."""
    others = [Flag(**flag) for flag in (*session.quality["flags"], *session.imported["flags"])]
    return [*fit_flags(session), *check_flags(session), *others]


def accepted_flags(session: SessionRow) -> list[Flag]:
    """Lists the doubts despite which the session was accepted, as they were worded then."""
    return [Flag(**flag) for flag in session.accepted_flags]


def is_accepted(session: SessionRow, code: str) -> bool:
    """Says whether an operator accepted the session despite this kind of doubt."""
    return any(flag["code"] == code for flag in session.accepted_flags)


def open_doubts(session: SessionRow, flags: list[Flag]) -> list[Flag]:
    """Picks the flags that hold a session, and that nobody has accepted."""
    return [flag for flag in flags if flag.holds and not is_accepted(session, flag.code)]


def may_be_learned(session: SessionRow) -> bool:
    """Says whether a model may take the session. That it made one model worse keeps no other from it."""
    if session.state == "held":
        return not open_doubts(session, stored_flags(session))
    return session.state != "excluded"


def with_acceptance(session: SessionRow, flags: list[Flag]) -> list[Flag]:
    """Marks the flags that were accepted, and adds the accepted doubts that are no longer among them.

    Such a doubt becomes a remark once the session has been checked again without it.
    """
    marked = [flag.model_copy(update={"accepted": flag.holds and is_accepted(session, flag.code)}) for flag in flags]
    codes = {flag.code for flag in flags}
    for flag in accepted_flags(session):
        if flag.code in codes:
            continue
        if session.evidence and flag.code != WORSE_UPDATE:
            marked.append(Flag(code=flag.code, message=f"Accepted, and no longer found: {flag.message}", accepted=True))
        else:
            marked.append(flag.model_copy(update={"accepted": True}))
    return marked
