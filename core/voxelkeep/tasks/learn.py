"""The one way in which a model learns a step, in an update and in a comparison alike."""

from dataclasses import replace

from voxelkeep.learning.decoders import decoder_module
from voxelkeep.learning.step import Learned, Step
from voxelkeep.progress import Progress
from voxelkeep.recipes import NetworkRecipe

_GUIDE_SHARE = 0.4  # of the progress bar


def learn(step: Step, progress: Progress) -> Learned:
    """Learns a step with the decoder that its recipe names. A guide that it needs and lacks is learned first."""
    if isinstance(step.recipe, NetworkRecipe) and step.parent and not step.lesson.new_trials:
        note = "There was nothing to learn, so the weights are its parent's."
        return replace(step.parent, notes=[note], training=None)

    guide_recipe = step.recipe.guide_recipe
    if guide_recipe and step.guide is None:
        guide = learn(replace(step, recipe=guide_recipe, parent=None), progress.part(0, _GUIDE_SHARE))
        step = replace(step, guide=guide)
        progress = progress.part(_GUIDE_SHARE, 1)

    learned: Learned = decoder_module(step.recipe).learn(step, progress)
    return learned
