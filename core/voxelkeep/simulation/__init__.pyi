from .demo import PLANNED_SESSIONS as PLANNED_SESSIONS
from .demo import DemoRequest as DemoRequest
from .demo import queue_demo as queue_demo
from .demo import run_demo as run_demo
from .demo import write_stimuli as write_stimuli
from .participant import simulate_sessions as simulate_sessions
from .scenes import choose_scenes as choose_scenes
from .scenes import scene_features as scene_features
