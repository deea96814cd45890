from datetime import datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.errors import refused
from tests.support.lab import states
from voxelkeep.display import Point
from voxelkeep.io.scan_summary import carpet_of, mean_and_tsnr, motion_during
from voxelkeep.jobs import Countdown
from voxelkeep.study.answers import AccuracyTrend, headline_trend, session_answers


def test_a_miss_names_what_stands_out_about_its_trial(study, lab, tmp_path):
    lab.add(study, 1)
    betas = lab.sessions[2].betas.copy()
    betas[:60] += np.random.default_rng(0).normal(size=betas[:60].shape) * 1.3 * betas.std(0)
    for run in range(1, 7):
        (tmp_path / f"run-{run}_confounds.tsv").write_text(
            "framewise_displacement\n" + f"{0.8 if run == 1 else 0.1}\n" * 9
        )
    lab.add(study, 2, betas=betas, confounds=sorted(tmp_path.glob("*.tsv")))
    study.update(model="linear")
    trials = [each for each in study.trials("s1") if each.rank]
    misses = [each for each in trials if each.session == 2 and each.rank > 1]

    def explained(trial):
        explanation = study.explain(study.retrieve("s1", 2, trial.trial))
        return explanation.summary, {clue.topic: clue for clue in explanation.clues}

    summary, clues = explained(next(each for each in misses if each.trial <= 60 and each.correct))
    assert summary.startswith("Possible cause: run 1 was noisy; the head moved a lot in run 1.")
    assert "0.80 mm" in clues["Motion"].text and not clues["Response"].suspicion

    calm = next(each for each in misses if each.trial > 60 and each.correct)
    summary, clues = explained(calm)
    others = [each.rank for each in trials if each.image_id == calm.image_id and each is not calm]
    assert summary.startswith("Nothing that was recorded") and ("found this image" in summary) == (1 in others)
    assert ", ".join(map(str, others)) in clues["Other presentations"].text
    assert explained(next(each for each in misses if not each.correct))[1]["Response"].suspicion


def test_an_explanation_speaks_of_the_kind_of_retrieval_that_it_explains(learned):
    def summaries(mode, is_hit):
        rows = learned.contact_sheet("s1", mode=mode).where(lambda row: (row.rank == 1) == is_hit).rows[:10]
        return {learned.explain(learned.retrieve("s1", row.session, row.trial, mode=mode)).summary for row in rows}

    [averaged] = summaries("repeats_averaged", is_hit=False)
    assert averaged.startswith("All of this image's trials were averaged")
    assert summaries("image_to_brain", is_hit=True) == {"The model ranked the right trial first."}
    assert "this image" not in " ".join(summaries("image_to_brain", is_hit=False))
    assert "this image" in " ".join(summaries("brain_to_image", is_hit=False))


def test_a_contact_sheet_agrees_with_each_retrieval_and_its_sample_does_not_flatter(learned, tmp_path):
    for mode in ("brain_to_image", "repeats_averaged", "image_to_brain"):
        sheet = learned.contact_sheet("s1", mode=mode)
        for row in sheet.rows[::40]:
            retrieval = learned.retrieve("s1", row.session, row.trial, 3, mode=mode)
            assert (row.rank, row.top) == (retrieval.rank, [match.image_id for match in retrieval.top])
    ranks = sorted(row.rank for row in sheet.rows)
    assert [row.rank for row in sheet.sample(3).rows] == [ranks[0], ranks[round((len(ranks) - 1) / 2)], ranks[-1]]
    for too_many_or_none in (sheet, sheet.where(lambda row: False)):
        with refused("invalid_argument"):
            learned.export_figure(too_many_or_none, tmp_path / "sheet.pdf")


def test_the_trend_follows_the_versions_and_claims_no_more_than_its_intervals(learned):
    subject = learned.status().subject("s1")
    scores = [version.brain_to_image.top1 for version in subject.best.versions]
    assert [point.y for point in headline_trend(subject).points] == scores
    assert f"from {scores[0]:.1%} to {scores[2]:.1%}" in session_answers(subject, subject.sessions[2])[1].headline

    def change(margin):
        points = [Point(x, y, interval=(y - margin, y + margin)) for x, y in ((1, 0.1), (6, 0.2))]
        return AccuracyTrend("linear", "top1", 200, points).change

    assert change(0.05).low == pytest.approx(0.1 - 0.05 * 2**0.5) and change(0.08).trend == "same"


def test_sessions_stay_learned_while_a_new_model_catches_up(learned):
    seen = set()
    learned.create_model("s1", "dft", "dft", {"epochs": 1})
    learned.update(watcher=lambda job: seen.update(states(learned)))
    assert seen == {"learned"}
    learned.activate("s1", "dft", 2)
    assert states(learned) == ["learned", "learned", "waiting", "waiting"]


def test_the_summary_of_a_series_shows_what_was_planted():
    random = np.random.default_rng(0)
    series = (1000 + np.linspace(0, 50, 200)[:, None] + random.normal(0, 10, (200, 400))).astype(np.float32)
    mean, tsnr = mean_and_tsnr(series)
    assert np.median(mean) == pytest.approx(1025, abs=1) and np.median(tsnr) == pytest.approx(102.5, rel=0.03)
    series[77] -= 60
    assert carpet_of(series, np.zeros(200, bool)).mean(0).argmin() == 77
    displacement = np.array([np.nan, *[0.1] * 29])
    displacement[12] = 0.9
    assert motion_during([4, 20, 30], displacement, 2.0) == pytest.approx([0.1, 0.9, 0.1])


def test_the_figure_of_the_betas_shows_a_bad_run_and_missing_data_also_after_an_exclusion(study, lab):
    betas = lab.sessions[1].betas.copy()
    betas[60:120] *= 5
    betas[:, 7] = np.nan
    lab.add(study, 1, betas=betas)
    study.exclude("s1", 1, "motion", runs=[2])
    (figure,) = study.quality_figures("s1", 1)
    contrast = figure.pixels[..., 0].std(0).reshape(6, 60).mean(1)
    assert contrast.argmax() == 1 and not figure.pixels[7, :, 3].any()
    assert [section.label for section in figure.sections] == list("123456")


def test_time_left_is_estimated_only_while_the_pace_is_steady():
    def estimates(fraction_at):
        countdown = Countdown()
        start = datetime(2025, 1, 1)
        jobs = (
            (SimpleNamespace(id=1, state="running", started=start, fraction=fraction_at(at)), at) for at in range(100)
        )
        return [countdown.seconds_left(job, start + timedelta(seconds=at)) for job, at in jobs]

    assert estimates(lambda at: at / 200)[-1] == pytest.approx(101)
    assert estimates(lambda at: min(at, 50) / 100)[-1] is None  # stalled
    assert not any(estimates(lambda at: at / 1000))  # too early
    assert estimates(lambda at: max(at / 1000, (at - 80) / 25))[-1] is None  # suddenly fast
