"""Charts of how the participant did, from session to session."""

from collections.abc import Callable, Sequence

from voxelkeep.charts import Chart, Point, Series
from voxelkeep.sessions.status import SessionStatus

_CLEAR_RISE = 0.1


def _series(sessions: Sequence[SessionStatus], label: str, value_of: Callable[[SessionStatus], float | None]) -> Series:
    """Makes a point for each session that has the value and is not excluded."""
    points = []
    for session in sessions:
        value = value_of(session)
        if session.state != "excluded" and value is not None:
            points.append(Point(x=session.number, y=value, session=session.number))
    return Series(label, points)


def _responses_chart(sessions: Sequence[SessionStatus]) -> Chart:
    return Chart(
        title="Responses",
        caption="No press counts as wrong. Consistency is the share of answers given without a change of mind.",
        x_label="Session",
        y_label="Share of trials",
        series=[
            _series(sessions, "accuracy", lambda session: session.response_accuracy),
            _series(sessions, "consistency", lambda session: session.quality.behaviour.consistency),
        ],
        when_empty="No responses were recorded.",
    )


def _hits_chart(sessions: Sequence[SessionStatus]) -> Chart:
    repeats = _series(sessions, "repeats", lambda session: session.quality.behaviour.repeat_share)
    caption = "A hit is a repeat that was called old, and a false alarm a new image that was."
    if repeats.points and repeats.points[-1].y - repeats.points[0].y > _CLEAR_RISE:
        caption += (
            f" Repeats rose from {repeats.points[0].y:.0%} to {repeats.points[-1].y:.0%} of the trials, which changes "
            "accuracy by itself."
        )
    return Chart(
        title="Hits and false alarms",
        caption=caption,
        x_label="Session",
        y_label="Share of trials",
        series=[
            _series(sessions, "hits", lambda session: session.quality.behaviour.hit_rate),
            _series(sessions, "false alarms", lambda session: session.quality.behaviour.false_alarm_rate),
            repeats,
        ],
        when_empty="The trial tables do not say which images were repeats.",
    )


def _activation_chart(sessions: Sequence[SessionStatus]) -> Chart:
    caption = "The share of betas above zero, before z-scoring and without test trials."
    if any(session.quality.arrived_z_scored for session in sessions):
        caption += " These betas arrived z-scored, so it is near 50% and says nothing."
    return Chart(
        title="Voxel activation",
        caption=caption,
        x_label="Session",
        y_label="Above zero",
        series=[_series(sessions, "activation", lambda session: session.quality.activation)],
    )


def _weight_chart(sessions: Sequence[SessionStatus]) -> Chart:
    caption = "exp(1 − r), where r is response accuracy or, without responses, voxel activation."
    if any(session.has_uninformative_weight for session in sessions):
        caption += " Activation carries no information here, because the betas arrived z-scored."
    return Chart(
        title="DCL weight",
        caption=caption,
        x_label="Session",
        y_label="Weight",
        series=[_series(sessions, "weight", lambda session: session.weight)],
        is_percent=False,
    )


def participant_charts(sessions: Sequence[SessionStatus]) -> list[Chart]:
    """Charts the responses, the hits and false alarms, the activation and the weight of each session."""
    return [_responses_chart(sessions), _hits_chart(sessions), _activation_chart(sessions), _weight_chart(sessions)]
