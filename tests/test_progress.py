import pytest

from voxelkeep.progress import Progress


@pytest.fixture
def ticks():
    return []


@pytest.fixture
def progress(ticks):
    return Progress(lambda tick: ticks.append((tick.message, round(tick.fraction, 6))))


def test_stages_share_the_bar_by_weight(progress, ticks):
    loading, skipped, fitting = progress.prefixed("s1: ").split(1, 0, 4)
    loading("loading", 0.5)
    skipped("skipped", 1)
    fitting.paused()("waiting", 1)
    fitting.prefixed("linear: ")("fitting", 1)
    assert ticks == [("s1: loading", 0.1), ("s1: skipped", 0.2), ("s1: waiting", 0.2), ("s1: linear: fitting", 1)]


def test_loops_share_the_bar_by_item(progress, ticks):
    for text, part in progress.each(["ab", "cdefg"]):
        for batch, batch_part in part.batches(text, 4):
            batch_part(batch, 1)
    assert ticks == [("ab", 0.5), ("cdef", 0.9), ("g", 1)]


def test_a_tracked_loop_reports_before_each_item(progress, ticks):
    assert [len(ticks) for _ in progress.track("ab", "sized")] == [1, 2]
    assert list(progress.track((letter for letter in "ab"), "lazy", total=4)) == ["a", "b"]
    assert ticks == [("sized", 0), ("sized", 0.5), ("lazy", 0), ("lazy", 0.25)]


def test_no_work_is_no_error(progress):
    assert [*progress.split(), *progress.each([]), *progress.batches([], 4), *progress.track([], "none")] == []
    assert [part.span for part in progress.split(0, 0)] == [0, 0]
