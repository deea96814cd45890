from . import wording as wording
from .ceiling import Ceiling as Ceiling
from .client import Maps as Maps
from .measuring import MeasureRequest as MeasureRequest
from .measuring import run_measuring as run_measuring
from .slices import MapStyle as MapStyle
from .slices import SlicedMap as SlicedMap
from .voxel_maps import BrainMaps as BrainMaps
