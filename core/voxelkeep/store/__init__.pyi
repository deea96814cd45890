from .journal import decision_rows as decision_rows
from .journal import described as described
from .layout import report_name as report_name
from .outputs import Output as Output
from .outputs import require_suffix as require_suffix
from .records import USABLE_STATES as USABLE_STATES
from .records import Decision as Decision
from .settings import Settings as Settings
