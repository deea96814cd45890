"""A drop-down of a subject's models and their versions."""

from collections.abc import Callable
from typing import Any

from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.widgets.basics import Choice


class VersionChoice(Choice):
    """Its value is a model's name and a version's number, which is None to follow the active one."""

    def __init__(self, name: str, changed: Callable[[], Any], nothing: str | None = None) -> None:
        super().__init__(name, changed)
        self._nothing = nothing

    def offer_versions(self, subject: SubjectStatus) -> None:
        options: list[tuple[str, Any]] = [(self._nothing, None)] if self._nothing else []
        for model in sorted(subject.models, key=lambda model: model.name != subject.best_model):
            if model.active:
                note = "best" if model.name == subject.best_model else "active"
                options.append((f"{model.name} v{model.active_version} ({note})", (model.name, None)))
        for model in subject.models:
            others = [v.version for v in reversed(model.versions) if v.version != model.active_version]
            options += [(f"{model.name} v{number}", (model.name, number)) for number in others]
        followed_best = self.currentIndex() == 0
        self.offer(options)
        if followed_best and self.currentIndex():
            self.setCurrentIndex(0)
