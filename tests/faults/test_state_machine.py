import shutil

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.errors import refused
from tests.support.foreign import ForeignFiles
from tests.support.lab import Lab, exchange_ids, exported
from voxelkeep import Study
from voxelkeep.errors import InputError


class Life(RuleBasedStateMachine):
    """What the study must hold is kept beside it, in plain dictionaries."""

    def __init__(self, lab, folder):
        super().__init__()
        self.lab = lab
        self.folder = folder
        self.moves = 0
        self.study = lab.study(folder / "study")
        self.offsets = {}
        self.excluded = set()
        self.scores = {}
        self.trimmed = set()  # the sessions whose first trial is excluded
        self.foreign = ForeignFiles()
        self.foreign.plant_everywhere(self.study.path)

    @property
    def subject(self):
        return self.study.status().subject("s1")

    def _add(self, number, offset, **options):
        self.lab.add(self.study, number, betas=self.lab.sessions[number].betas + offset, **options)
        self.offsets[number] = offset

    @initialize()
    def begin(self):
        self._add(1, 0)
        self._add(2, 0)
        self.update(together=False)

    @precondition(lambda self: len(self.offsets) < 5)
    @rule(data=st.data())
    def add(self, data):
        self._add(data.draw(st.sampled_from(sorted({1, 2, 3, 4, 5} - set(self.offsets)))), 0)

    @rule(data=st.data())
    def replace(self, data):
        number = data.draw(st.sampled_from(sorted(self.offsets)))
        self._add(number, self.offsets[number] + 1, replace=True)

    @rule(data=st.data())
    def exclude(self, data):
        self.excluded.add(number := data.draw(st.sampled_from(sorted(self.offsets))))
        self.study.exclude("s1", number)

    @precondition(lambda self: self.excluded)
    @rule(data=st.data())
    def include(self, data):
        self.excluded.remove(number := data.draw(st.sampled_from(sorted(self.excluded))))
        self.study.accept("s1", number)

    @rule(data=st.data())
    def exclude_a_trial(self, data):
        self.trimmed.add(number := data.draw(st.sampled_from(sorted(self.offsets))))
        self.study.exclude("s1", number, trials=[1])

    @rule()
    def plant_lookalikes(self):
        self.foreign.plant_beside_ours(self.study.path)

    @rule(exchanged=st.booleans())
    def add_and_erase_another_subject(self, exchanged):
        self.lab.add(self.study, 1, subject="s2", betas=-self.lab.sessions[1].betas)
        self.study.update("s2", "linear")
        self.study.report("s2", 1, self.study.path / "reports/s2_session-01.html")
        if exchanged:
            exchange_ids(self.study, "s1", "s2")
            self.study.remove_subject("s1")
            self.study.rename_subject("s2", "s1")
        else:
            self.study.remove_subject("s2")
        assert not (self.study.path / "reports/s2_session-01.html").exists()

    @rule()
    def add_and_remove_a_gallery(self):
        self.study.add_gallery("all", self.lab.images)
        self.plant_lookalikes()
        self.study.remove_gallery("all")

    @precondition(lambda self: self.subject.best)
    @rule()
    def fill_the_cache(self):
        self.study.search("s1")
        self.study.inspect("s1")

    @precondition(lambda self: not self.excluded)
    @rule()
    def compare(self):
        self.study.compare("s1", protocol="1,1", methods=["linear"], seeds=1)

    @rule()
    def report_onto_a_foreign_file(self):
        with refused("would_overwrite"):
            self.study.report("s1", None, self.study.path / "reports/s1_summary.html")

    @rule()
    def back_up_and_restore(self):
        assert self.study.backup(self.folder / "nightly.zip").is_whole
        restored = Study.restore(self.folder / "nightly.zip", self.folder / "restored")
        assert restored.status() == self.study.status()
        shutil.rmtree(restored.path)

    @rule(together=st.booleans())
    def update(self, together):
        self.study.update(together=together)
        assert self.subject.pending == []

    @rule()
    def update_with_everything(self):
        self.study.update(again=True)
        usable = [session.number for session in self.subject.sessions if session.state == "learned"]
        assert all((model.active.sessions if model.active else []) == usable for model in self.subject.models)

    @rule(data=st.data())
    def activate(self, data):
        model = data.draw(st.sampled_from(self.subject.models))
        version = data.draw(st.sampled_from(model.versions))
        try:
            self.study.activate("s1", model.name, version.version)
        except InputError:
            assert version.outdated or version.pruned

    @rule(keep=st.integers(0, 1))
    def prune(self, keep):
        self.study.prune(keep)

    @rule()
    def move(self):
        self.moves += 1
        self.study = Study(shutil.move(self.study.path, self.folder / f"é {self.moves}"))

    @rule()
    def reopen(self):
        before = self.study.status()
        self.study = Study(self.study.path)
        assert self.study.status() == before

    @invariant()
    def holds_what_it_was_given(self):
        subject = self.subject
        assert self.study.verify() == []
        assert [session.number for session in subject.sessions] == sorted(self.offsets)
        assert {session.number for session in subject.sessions if session.state == "excluded"} == self.excluded
        for number, offset in self.offsets.items():
            expected = self.lab.sessions[number].betas[int(number in self.trimmed) :] + offset
            assert np.array_equal(exported(self.study, number)["betas"], expected)

    @invariant()
    def foreign_files_are_untouched_and_none_of_ours_is_left_over(self):
        assert self.foreign.changed(self.study.path) == []
        unlisted = self.study.unlisted_files()
        assert unlisted.own == [] and set(unlisted.foreign) <= self.foreign.contents.keys()

    @invariant()
    def versions_never_change_and_the_active_one_is_usable(self):
        models = self.subject.models
        now = {(m.name, v.version): (v.parent, v.sessions, v.record) for m in models for v in m.versions}
        assert self.scores.items() <= now.items()
        self.scores = now
        for model in models:
            for version in model.versions:
                earlier = model.versions[version.parent - 1].sessions if version.parent else []
                assert version.sessions == sorted({*earlier, *version.new_sessions}) != earlier
            if model.active:
                assert not (model.active.outdated or model.active.pruned or self.excluded & {*model.active.sessions})
        assert len(self.study.curves("s1")) == sum(bool(model.active) for model in models)


def test_any_order_of_actions_keeps_the_study_whole(lab, tmp_path_factory):
    small = Lab(tmp_path_factory.mktemp("small"), lab.clip, image_count=60, voxels=12, session_count=5, trials=36)
    run_state_machine_as_test(
        lambda: Life(small, tmp_path_factory.mktemp("life")), settings=settings(max_examples=5, stateful_step_count=18)
    )
