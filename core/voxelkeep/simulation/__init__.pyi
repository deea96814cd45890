from .demo import DemoRequest as DemoRequest
from .demo import queue_demo as queue_demo
from .demo import run_demo as run_demo
from .demo import write_stimuli as write_stimuli
