import re

import pytest
from scipy.integrate import quad
from scipy.stats import norm

from voxelkeep.metrics.scores import Estimate
from voxelkeep.outlook.assessment import FAVOURABLE, compare_with_others, decide_verdict
from voxelkeep.outlook.forecast import forecast_of, project, score_at
from voxelkeep.outlook.results import TOPIC_NAMES, CurvePoint, Finding


def gaussian_top1(two_way):
    """Top-1 of 200 for scores that are Gaussian, by SciPy's integration."""
    d_prime = 2**0.5 * norm.ppf(min(two_way, 0.999))
    return quad(lambda score: norm.pdf(score - d_prime) * norm.cdf(score) ** 199, -8, 14, points=[d_prime])[0]


def curve(scores, margin=0.01):
    """Takes the scores by the number of sessions, of 100 trials each."""
    points = []
    for sessions, score in scores.items():
        two_way = Estimate(value=score, low=score - margin, high=min(1, score + margin))
        top1 = Estimate(**{bound: gaussian_top1(value) for bound, value in two_way})
        points.append(CurvePoint(sessions=sessions, trials=100 * sessions, two_way=two_way, top1=top1))
    return points


def findings(**grades):
    return [Finding(topic=topic, grade=grades.get(topic, "good"), text="") for topic in TOPIC_NAMES]


def test_a_projection_agrees_with_a_case_worked_by_hand():
    # The errors fell to 0.81 of what they were. The next doubling leaves 0.9 of them, or at best 0.81 again.
    point = project(curve({4: 0.8, 8: 0.838}), 16)
    assert (point.sessions, point.trials) == (16, 1600)
    assert point.two_way.value == pytest.approx(1 - 0.162 * 0.9)
    assert (point.two_way.low, point.two_way.high) == pytest.approx((0.828, 1 - 0.152 * 0.81))
    assert point.top1.value == pytest.approx(gaussian_top1(point.two_way.value), abs=0.001)
    assert point.top1.high == pytest.approx(gaussian_top1(point.two_way.high), abs=0.001)


def test_the_forecast_ends_at_the_number_of_sessions_that_is_planned():
    assert [point.sessions for point in forecast_of(curve({4: 0.9, 8: 0.91}), planned=15).points] == [13, 15]


@pytest.mark.parametrize("scores", [{4: 0.9, 8: 0.88}, {4: 1.0, 8: 1.0}])
def test_a_falling_or_perfect_curve_is_forecast_to_stay(scores):
    points = forecast_of(curve(scores)).points
    assert [point.sessions for point in points] == [13, 18, 28]
    assert all(point.two_way.value == pytest.approx(scores[8]) and point.two_way.high <= 1 for point in points)


@pytest.mark.parametrize(
    ("points", "why"),
    [
        ([], "No model"),
        (curve({2: 0.9, 4: 0.91}), "trained sessions"),
        (curve({1: 0.7, 20: 0.9}), "half the data"),
        (curve({4: 0.55, 8: 0.75}), "too steep"),
        (curve({4: 0.8, 8: 0.8}, margin=0.08), "too noisy"),
        (curve({4: 0.5, 8: 0.5}), "too noisy"),
    ],
)
def test_where_it_is_unreliable_it_says_too_early_and_gives_no_number(points, why):
    forecast = forecast_of(points)
    assert forecast.points == [] and forecast.text.startswith("It is too early") and why in forecast.text
    assert not re.search(r"\d%", forecast.text)


def test_subjects_are_compared_at_the_same_amount_of_data():
    veteran = curve({1: 0.7, 4: 0.8, 16: 0.95})
    assert score_at(veteran, 200).value == pytest.approx(0.75) and score_at(veteran, 2000) is None
    newcomer = curve({1: 0.7, 2: 0.75})
    for own, other in ((newcomer, veteran), (veteran, newcomer)):
        result = compare_with_others(own, {"other": other})
        assert (result.trials, result.finding.grade) == (200, "good") and "level with" in result.finding.text


@pytest.mark.parametrize(
    ("sessions", "score", "grade"), [(4, 0.95, "good"), (4, 0.85, "remark"), (4, 0.7, "warning"), (1, 0.7, "remark")]
)
def test_only_a_subject_far_behind_on_enough_data_is_a_worry(sessions, score, grade):
    others = {"a": curve({sessions: 0.9}), "b": curve({sessions: 0.91})}
    assert compare_with_others(curve({sessions: score}), others).finding.grade == grade


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ({2: 0.8, 4: 0.9}, "on_track"),
        ({5: 0.9, 10: 0.902}, "on_track"),
        ({5: 0.98, 10: 0.988}, "worth_more"),
        ({5: 0.9, 10: 0.93}, "worth_more"),
        ({20: 0.93, 40: 0.931}, "little_to_gain"),
    ],
)
def test_the_forecast_decides_when_nothing_speaks_against_a_subject(scores, verdict):
    points = curve(scores, margin=0.005)
    assert decide_verdict("present", findings(), points, forecast_of(points))[0] == verdict


def test_no_verdict_is_favourable_without_a_signal_or_with_a_warning():
    points = curve({5: 0.9, 10: 0.93})
    cases = [("absent", findings()), ("unknown", findings()), ("present", findings(learning="missing"))]
    cases += [("present", findings(**{topic: "warning"})) for topic in ("signal", "attention", "motion", "others")]
    assert not [case for case in cases if decide_verdict(*case, points, forecast_of(points))[0] in FAVOURABLE]
