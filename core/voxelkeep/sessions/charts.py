"""Charts of how the participant did, from session to session."""

from collections.abc import Callable, Sequence

from voxelkeep.charts import Chart, Point, Series
from voxelkeep.sessions.status import SessionStatus


def participant_charts(sessions: Sequence[SessionStatus]) -> list[Chart]:
    def series(label: str, value: Callable[[SessionStatus], float | None]) -> Series:
        values = {session.number: value(session) for session in sessions if session.state != "excluded"}
        return Series(label, [Point(number, y, number) for number, y in values.items() if y is not None])

    activation = "The share of betas above zero, before z-scoring and without test trials."
    if any(session.quality.arrived_z_scored for session in sessions):
        activation += " These betas arrived z-scored, so it is near 50% and says nothing."
    return [
        Chart(
            "Responses",
            "No press counts as wrong. Consistency is the share of answers given without a change of mind.",
            "Session",
            "Share of trials",
            [
                series("accuracy", lambda session: session.response_accuracy),
                series("consistency", lambda session: session.quality.behaviour.consistency),
            ],
            when_empty="No responses were recorded.",
        ),
        Chart(
            "Hits and false alarms",
            "Repeats get more common over the months, so falling accuracy is not memory decay alone.",
            "Session",
            "Share of trials",
            [
                series("hits", lambda session: session.quality.behaviour.hit_rate),
                series("false alarms", lambda session: session.quality.behaviour.false_alarm_rate),
                series("repeats", lambda session: session.quality.behaviour.repeat_share),
            ],
            when_empty="The trial tables do not say which images were repeats.",
        ),
        Chart(
            "Voxel activation",
            activation,
            "Session",
            "Above zero",
            [series("activation", lambda s: s.quality.activation)],
        ),
        Chart(
            "DCL weight",
            "exp(1 − r), where r is response accuracy or, without responses, voxel activation.",
            "Session",
            "Weight",
            [series("weight", lambda session: session.weight)],
            is_percent=False,
        ),
    ]
