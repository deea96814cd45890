"""Random sequences of renaming, reusing and exchanging ids, editing reports, and erasing."""

import itertools
import shutil
from dataclasses import dataclass, field

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.lab import Lab, exported
from tests.support.withdrawing import files_with
from voxelkeep import Study
from voxelkeep.errors import WouldOverwrite

IDS = ("P01", "P02", "P03", "P04")


@dataclass(eq=False)
class Person:
    id: str
    betas: np.ndarray
    note: str
    is_present: bool = True  # Removing their only session frees their id.
    reports: list = field(default_factory=list)

    @property
    def traces(self):
        return [self.betas[0].tobytes(), self.note.encode()]


class People(RuleBasedStateMachine):
    def __init__(self, lab, folder):
        super().__init__()
        self.lab = lab
        self.study = lab.study(folder / "study")
        self.serials = itertools.count()
        self.people = []  # who are not erased
        self.erased = []
        self.edited = {}  # by path in the study

    @property
    def present(self):
        return [person for person in self.people if person.is_present]

    @property
    def free_ids(self):
        return [each for each in IDS if each not in [person.id for person in self.present]]

    def _enrol(self, subject):
        serial = next(self.serials)
        betas = np.random.default_rng(serial).normal(size=self.lab.sessions[1].betas.shape).astype(np.float32)
        person = Person(subject, betas, f"Private remark {serial}.")
        self.lab.add(self.study, 1, subject=subject, betas=betas, notes=person.note)
        self.people.append(person)
        self._report(person)

    def _report(self, person):
        person.reports.append(f"reports/{next(self.serials)}.html")
        self.study.report(person.id, 1, self.study.path / person.reports[-1])

    def _rename(self, person, to):
        self.study.rename_subject(person.id, to)
        person.id = to

    @initialize()
    def begin(self):
        for subject in IDS[:3]:
            self._enrol(subject)

    @precondition(lambda self: self.free_ids)
    @rule()
    def enrol(self):
        self._enrol(self.free_ids[0])

    @precondition(lambda self: self.present and self.free_ids)
    @rule(data=st.data())
    def rename(self, data):
        self._rename(data.draw(st.sampled_from(self.present)), self.free_ids[0])

    @precondition(lambda self: len(self.present) > 1)
    @rule(data=st.data())
    def exchange_ids(self, data):
        first, second, *_ = data.draw(st.permutations(self.present))
        ids = first.id, second.id
        self._rename(first, "spare")
        self._rename(second, ids[0])
        self._rename(first, ids[1])

    @precondition(lambda self: self.present)
    @rule(data=st.data())
    def reuse_an_id(self, data):
        person = data.draw(st.sampled_from(self.present))
        self.study.remove_session(person.id, 1)
        person.is_present = False
        self._enrol(person.id)

    @precondition(lambda self: self.present)
    @rule(data=st.data())
    def report(self, data):
        self._report(data.draw(st.sampled_from(self.present)))

    @precondition(lambda self: self.present)
    @rule(data=st.data())
    def edit_a_table_and_report_again(self, data):
        person = data.draw(st.sampled_from(self.present))
        report = person.reports[-1]
        table = report.replace(".html", "_tables/runs.csv")
        self.edited[table] = (self.study.path / table).read_bytes() + b"checked\r\n"
        (self.study.path / table).write_bytes(self.edited[table])
        try:
            self.study.report(person.id, 1, self.study.path / report)
        except WouldOverwrite as refusal:
            assert refusal.paths == [self.study.path / table]

    @precondition(lambda self: self.people)
    @rule(data=st.data())
    def erase(self, data):
        """An id means whoever has it now or, if nobody has, the latest to be enrolled of those who had it last."""
        subject = data.draw(st.sampled_from(self.people)).id
        namesakes = [person for person in self.people if person.id == subject]
        person = max(reversed(namesakes), key=lambda person: person.is_present)
        self.study.remove_subject(subject)
        self.people.remove(person)
        self.erased.append(person)

    @rule()
    def move_the_study(self):
        self.study = Study(shutil.move(self.study.path, self.study.path.with_name(str(next(self.serials)))))

    @invariant()
    def nothing_of_the_erased_is_left(self):
        for person in self.erased:
            assert files_with(person.traces, self.study.path) == []
            assert not any((self.study.path / report).exists() for report in person.reports)

    @invariant()
    def nothing_of_the_others_is_gone(self):
        assert self.study.verify() == []
        assert {subject.id for subject in self.study.status().subjects} == {person.id for person in self.present}
        for person in self.present:
            assert np.array_equal(exported(self.study, 1, person.id)["betas"], person.betas)
        for person in self.people:
            assert all(files_with([trace], self.study.path) for trace in person.traces)
            assert all((self.study.path / report).exists() for report in person.reports)

    @invariant()
    def no_edited_file_has_changed(self):
        assert {name: (self.study.path / name).read_bytes() for name in self.edited} == self.edited


def test_ids_and_edits_never_confuse_whose_a_thing_is(lab, tmp_path_factory):
    small = Lab(tmp_path_factory.mktemp("small"), lab.clip, image_count=60, voxels=12, session_count=1, trials=36)
    run_state_machine_as_test(
        lambda: People(small, tmp_path_factory.mktemp("people")),
        settings=settings(max_examples=5, stateful_step_count=14, phases=[Phase.generate]),
    )
