from .catalog import CLIP_MODELS as CLIP_MODELS
from .features import embed_images as embed_images
from .similarity import FeatureNetwork as FeatureNetwork
from .similarity import pixel_similarity as pixel_similarity
