from .api import Study as Study
