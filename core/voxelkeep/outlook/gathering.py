"""Gathers outlooks from what the database records. No file is read, and nothing is fitted to the betas."""

from collections.abc import Mapping

from voxelkeep.outlook.curve import curve_version, learning_curve
from voxelkeep.outlook.forecast import forecast_of, no_forecast
from voxelkeep.outlook.learning import learning_finding, standing
from voxelkeep.outlook.results import CurvePoint, Outlook
from voxelkeep.outlook.scans import attention_finding, motion_finding, signal_finding
from voxelkeep.outlook.verdict import FAVOURABLE, judge
from voxelkeep.sessions.signal import subject_signal
from voxelkeep.sessions.status import session_statuses
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.tables import SubjectRow


def _curves_with_a_signal(db: Db) -> dict[str, list[CurvePoint]]:
    """Gives the learning curves by subject. Those without a signal are left out: anyone would beat them."""
    curves = {}
    for subject in lookup.subjects(db):
        if subject_signal(subject).signal == "present":
            curves[subject.name] = learning_curve(curve_version(subject))
    return curves


def _outlook(subject: SubjectRow, curves: Mapping[str, list[CurvePoint]], simulated: bool) -> Outlook:
    signal = subject_signal(subject)
    in_use = [session for session in session_statuses(subject) if session.state != "excluded"]
    version = curve_version(subject)
    curve = learning_curve(version)
    beside_others = standing(curve, {name: points for name, points in curves.items() if name != subject.name})
    findings = [
        signal_finding(signal, in_use),
        attention_finding(in_use),
        motion_finding(in_use),
        learning_finding(curve),
        beside_others.finding,
    ]
    forecast = forecast_of(curve) if signal.signal == "present" else no_forecast("No signal has been shown.")
    verdict, reason = judge(signal.signal, findings, curve, forecast)
    return Outlook(
        subject=subject.name,
        simulated=simulated,
        signal=signal.signal,
        verdict=verdict,
        reason=reason,
        is_good=verdict in FAVOURABLE and not any(session.is_in_doubt for session in in_use),
        findings=findings,
        model=version.model.name if version else None,
        curve=curve,
        forecast=forecast,
        compared_at_trials=beside_others.trials,
        others=beside_others.others,
    )


def subject_outlook(db: Db, subject: SubjectRow) -> Outlook:
    """Gathers one subject's outlook."""
    return _outlook(subject, _curves_with_a_signal(db), read_settings(db).simulated)


def study_outlooks(db: Db) -> list[Outlook]:
    """Gathers every subject's outlook, in the order of their names."""
    subjects = lookup.subjects(db)
    curves = _curves_with_a_signal(db)
    simulated = read_settings(db).simulated
    return [_outlook(subject, curves, simulated) for subject in subjects]
