"""A drop-down of a subject's models and their versions."""

from collections.abc import Callable
from typing import Any

from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.widgets.basics import Choice


class VersionChoice(Choice):
    """A choice whose value is a model's name and a version's number, which is None to follow the active one.

    `nothing` is the text of a first option that chooses no model, and whose value is None.
    """

    def __init__(self, name: str, changed: Callable[[], Any], nothing: str | None = None) -> None:
        super().__init__(name, changed)
        self._nothing = nothing

    def offer_versions(self, subject: SubjectStatus) -> None:
        """Offers each model's active version, the best first, and then the other versions, the newest first."""
        options: list[tuple[str, Any]] = []
        if self._nothing:
            options.append((self._nothing, None))
        best_first = sorted(subject.models, key=lambda model: model.name != subject.best_model)
        for model in best_first:
            if model.active:
                note = "headline" if model.name == subject.best_model else "active"
                options.append((f"{model.name} v{model.active_version} ({note})", (model.name, None)))
        for model in subject.models:
            for version in reversed(model.versions):
                if version.version != model.active_version:
                    options.append((f"{model.name} v{version.version}", (model.name, version.version)))

        # Whoever was on the first option goes on following the best model, even if that is now another.
        followed_best = self.currentIndex() == 0
        self.offer(options)
        if followed_best and self.currentIndex() != 0:
            self.setCurrentIndex(0)
