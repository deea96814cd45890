from .continual_network import ContinualNetwork as ContinualNetwork
from .encoding_model import EncodingModel as EncodingModel
from .factory import restore_estimator as restore_estimator
from .recipes import ENCODERS as ENCODERS
from .recipes import RECIPES as RECIPES
from .recipes import Mode as Mode
from .recipes import named_recipe as named_recipe
