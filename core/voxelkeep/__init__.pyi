from . import views as views
from .api import Study as Study
