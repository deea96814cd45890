from .writing import ReportRequest as ReportRequest
from .writing import all_reports as all_reports
from .writing import queue_reports as queue_reports
from .writing import require_free_for_reports as require_free_for_reports
from .writing import run_reports as run_reports
from .writing import write_chart as write_chart
from .writing import write_report as write_report
