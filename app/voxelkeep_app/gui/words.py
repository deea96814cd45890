"""Explains the terms that the window uses."""

TERMS = {
    "State": "Waiting: Update will learn it. Held: it needs your decision. Learned: the models have it.",
    "Signal": "Present if the brain data were shown to respond to the pictures. Unknown is not a fault.",
    "Responses": "The share of trials on which the subject pressed the correct button.",
    "Weight": "How much the session counts when a network learns (DCL). Fewer correct responses give more weight.",
    "Two-way now": "How often today's model prefers the image seen to one other image, on this session's test trials. "
    "Chance is 50%.",
    "Two-way on test": "How often the model prefers the image seen to one other image. Chance is 50%.",
    "Top-1 on test": "How often the image seen comes first among all the candidates.",
    "On validation": "Two-way on the validation images, and whether that is better than in the version before.",
    "From": "The version that it was built on.",
    "Left out": "Trials that are empty or extreme, or that someone excluded.",
    "Spread": "How much the betas vary, as a multiple of the typical run's.",
    "Empty voxels": "Voxels without data in this run.",
    "Motion (mm)": "How far the head moved from one volume to the next: the mean, and the largest.",
    "tSNR": "Temporal signal-to-noise ratio: the typical voxel's mean over its spread in time. Higher is better.",
    "Explained": "The share of the time series that the responses account for, in the voxels that are fitted best.",
    "Rank": "Where the model put the image seen among the candidates. 1 is a hit.",
    "Button": "Whether the subject pressed the correct button. It says nothing about the model.",
    "Kind": "Only test trials prove anything: the model has never learned their images.",
}
