from .assessment import Outlooks as Outlooks
from .results import GRADE_NAMES as GRADE_NAMES
from .results import SCORE_NOTE as SCORE_NOTE
from .results import TOPIC_NAMES as TOPIC_NAMES
from .results import Grade as Grade
from .results import Outlook as Outlook
from .results import Topic as Topic
from .results import outlook_chart as outlook_chart
