from .catalog import CLIP_MODELS as CLIP_MODELS
from .features import embed_images as embed_images
