import json

import numpy as np
import pytest

from tests.support.errors import refused
from tests.support.nothing import add
from voxelkeep.outlook.assessment import Outlooks, attention_finding, motion_finding
from voxelkeep.qc.results import Behaviour
from voxelkeep_app.cli.main import run


def grades(outlook):
    return {finding.topic: finding.grade for finding in outlook.findings}


def test_a_sound_subject_is_on_track_and_what_is_missing_is_said_to_be(learned):
    outlook = learned.outlook.of("s1")
    assert (outlook.verdict, outlook.is_good, outlook.forecast.points) == ("on_track", True, [])
    assert [topic for topic, grade in grades(outlook).items() if grade != "good"] == ["motion", "others"]
    assert "Nothing is known about head motion and how the subject compares with others." in outlook.reason
    versions = learned.status().subject("s1").models[0].versions
    assert [point.two_way for point in outlook.curve] == [
        version.record.cross_validation.two_way for version in versions
    ]


def test_an_unchecked_or_excluded_subject_is_too_early_to_tell(study, lab):
    assert study.outlook.of_all() == []
    lab.add(study, 1)
    assert study.outlook.of("s1").verdict == "too_early"
    study.exclude("s1", 1)
    outlook = study.outlook.of("s1")
    assert (outlook.verdict, outlook.is_good, set(grades(outlook).values())) == ("too_early", False, {"missing"})
    with refused("unknown_subject", "s1"):
        study.outlook.of("nobody")


def test_a_doubt_takes_the_green_away_also_once_it_is_accepted(learned, lab):
    lab.add(learned, 5, betas=np.roll(lab.sessions[5].betas, 1, 0))
    learned.check("s1", 5)
    outlook = learned.outlook.of("s1")
    assert (outlook.verdict, outlook.is_good) == ("needs_attention", False)
    assert "session 5 needs review" in outlook.findings[0].text
    learned.accept("s1", 5)
    outlook = learned.outlook.of("s1")
    assert not outlook.is_good and "accepted, and still stands" in outlook.reason
    learned.exclude("s1", 5)
    assert learned.outlook.of("s1").is_good


def test_a_subject_without_a_signal_gets_no_forecast_and_is_nobodys_yardstick(learned, lab):
    random = np.random.default_rng(0)
    add(learned, 5, random.normal(size=(600, lab.voxels)), random.choice(lab.names, 600), subject="s2")
    learned.check("s2", 5)
    learned.accept("s2", 5)
    learned.update("s2", model="linear")
    sound, unsound = learned.outlook.of_all()
    assert (unsound.verdict, unsound.is_good, unsound.forecast.points) == ("no_signal", False, [])
    assert unsound.curve and sound.others == []


def responding(session, number, **rates):
    quality = session.quality.model_copy(update={"behaviour": Behaviour(**({"repeat_share": 0.5} | rates))})
    return session.model_copy(update={"number": number, "quality": quality, "response_accuracy": rates.get("accuracy")})


@pytest.mark.parametrize(
    ("rates", "grade"),
    [
        ({}, "missing"),
        ({"accuracy": 0.88, "response_rate": 1}, "good"),
        ({"accuracy": 0.7, "response_rate": 1}, "warning"),
        ({"accuracy": 0.6, "response_rate": 1, "hit_rate": 0.55, "false_alarm_rate": 0.2}, "good"),
        ({"accuracy": 0.5, "response_rate": 1, "hit_rate": 0.45, "false_alarm_rate": 0.3}, "remark"),
        ({"accuracy": 0.8, "response_rate": 1, "hit_rate": 0.8, "false_alarm_rate": 1, "repeat_share": 0.99}, "good"),
        ({"accuracy": 0.8, "response_rate": 1, "hit_rate": 0.98, "false_alarm_rate": 0.97}, "warning"),
        ({"accuracy": 0.6, "response_rate": 0.6, "hit_rate": 0.6, "false_alarm_rate": 0.1}, "warning"),
    ],
)
def test_attention_is_judged_by_the_latest_sessions(learned, rates, grade):
    session = learned.session("s1", 1)
    at_first = {"accuracy": 0.9, "response_rate": 1, "hit_rate": 0.8, "false_alarm_rate": 0.2}
    sessions = [responding(session, number, **(at_first if number < 4 else rates)) for number in range(1, 7)]
    assert attention_finding(sessions).grade == grade


def test_motion_is_a_warning_once_it_is_a_habit(study, lab, tmp_path):
    found = []
    for number, step in enumerate((0.1, 0.1, 0.9, 0.9), 1):
        confounds = tmp_path / f"confounds{number}.tsv"
        confounds.write_text("framewise_displacement\n" + f"{step}\n" * 20)
        lab.add(study, number, confounds=[confounds] * 6)
        found.append(motion_finding(study.status().subject("s1").sessions).grade)
    assert found == ["good", "good", "remark", "warning"]


def test_the_command_prints_the_outlook_as_text_and_as_json(learned, capsys):
    outlook = learned.outlook.of("s1")
    assert run(["outlook", str(learned.path)]) == 0
    text = capsys.readouterr().out
    assert f"s1: On track so far. {outlook.reason}" in text and "Motion (unknown)" in text
    assert run(["outlook", str(learned.path), "--subject", "s1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"subjects": [outlook.model_dump(mode="json")]}
    assert run(["outlook", str(learned.path), "--subject", "nobody"]) == 2


def test_the_public_methods_say_what_they_take_and_return():
    assert "`subject`" in Outlooks.of.__doc__
    assert all(method.__doc__.startswith("Returns") for method in (Outlooks.of, Outlooks.of_all))
