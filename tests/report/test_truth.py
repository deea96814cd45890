"""One question has one figure, and a report says only what is true of its study."""

import html

from tests.support.lab import model
from voxelkeep.study.sessions import participant_charts


def text_of(study, number, tmp_path):
    study.report("s1", number, tmp_path / "report.html")
    return html.unescape((tmp_path / "report.html").read_text())


def test_a_sessions_report_gives_the_score_of_its_headline_and_the_latest_that_of_the_status(learned, tmp_path):
    subject = learned.status().subject("s1")
    for number in (2, 4):
        version = subject.version(subject.headlines[number])
        assert version.sessions == list(range(1, number + 1))
        score = version.brain_to_image
        text = text_of(learned, number, tmp_path)
        assert f"Top-1: {score.top1:.1%} among {score.pool} images" in text and f"{score.trials} test trials" in text
    assert version == subject.best.active
    assert "Present. A response to the images is found in sessions 1–4" in text_of(learned, None, tmp_path)


def test_the_methods_name_what_was_fixed_and_what_was_left_out(study, lab, tmp_path):
    lab.add(study, 1)
    study.exclude("s1", 1, runs=[2])
    study.create_model("s1", "fixed", "linear", {"penalty": 3.0})
    study.update(model="fixed")
    text = text_of(study, 1, tmp_path)
    assert model(study, "fixed").active.record.chosen["penalty"] == 3
    assert "Fixed in advance: ridge penalty." in text and "by the operator: 60 trials." in text
    assert "Betas from 1 session were" in text and "blocked" not in text


def test_the_caption_on_hits_speaks_of_more_repeats_only_if_there_are(learned):
    sessions = learned.status().subject("s1").sessions
    assert "Repeats rose from" in participant_charts(sessions)[1].caption
    assert "Repeats rose" not in participant_charts(sessions[::-1])[1].caption
