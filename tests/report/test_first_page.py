from dataclasses import replace

import pypdf

from tests.report.test_report import Page, table
from voxelkeep.display import wording
from voxelkeep.report.model_sections import group_models


def pages(path):
    return pypdf.PdfReader(path).pages


def words(page):
    return " ".join(page.extract_text().split())


def test_a_sessions_first_page_has_the_verdict_the_curve_and_images_and_no_details(learned, tmp_path):
    learned.report("s1", 4, tmp_path / "r.pdf")
    first, second, *_ = pages(tmp_path / "r.pdf")
    (curves,) = [curves for curves in learned.curves("s1") if curves.name == "mlp"]
    forgetting = wording.change_with_ci(curves.forgetting["brain_to_image"].backward_transfer)
    for text in ("Was session 4 good?", "(mlp) forget", forgetting, "Sessions trained on", "Best Rank", "Worst Rank"):
        assert text in words(first)
    assert len(first.images) >= 6
    assert (
        "Scanned" not in words(first)
        and "Scanned" in words(second)
        and "Trials × voxels" in words(first) + words(second)
    )


def test_a_summarys_first_page_has_the_outlook(learned, tmp_path):
    learned.report("s1", None, tmp_path / "r.pdf")
    first, second, *_ = map(words, pages(tmp_path / "r.pdf"))
    assert "On track so far" in first and "Did the model get better?" in first
    assert "Motion: unknown" in first + second and "early for a forecast" in first + second


def test_a_model_that_says_the_same_is_only_named_and_stays_in_the_tables(study, lab, tmp_path):
    lab.add(study, 1, 2)
    study.create_model("s1", "copy", "linear")
    for name in ("linear", "copy"):
        study.update(model=name)
    study.report("s1", 2, tmp_path / "r.html")
    text = Page(tmp_path / "r.html").text
    assert "copy: This model scores within a point of linear" in text and text.count("Forgetting curves of") == 1
    assert {row["model"] for row in table(tmp_path / "r_tables/scores.csv")} == {"linear", "copy"}


def test_a_model_that_differs_is_shown(learned):
    linear = learned.curves("s1")[0]
    behind = replace(linear, name="behind", versions=linear.versions[:-1])
    groups = group_models([behind, linear, replace(behind, name="copy")], headline=linear)
    assert [model.name for model in groups.distinct] == ["linear", "behind"]
    assert [(model.name, same_as.name) for model, same_as in groups.equivalent] == [("copy", "behind")]
