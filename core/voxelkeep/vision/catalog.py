"""The CLIP models on offer. Settings name them, so this file imports nothing."""

CLIP_MODELS = {"ViT-B/32": "ViT-B-32-quickgelu", "ViT-B/16": "ViT-B-16-quickgelu", "ViT-L/14": "ViT-L-14-quickgelu"}
DEFAULT_CLIP = "ViT-B/32"
