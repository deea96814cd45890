from .datasets import open_dataset as open_dataset
from .datasets import preview_dataset as preview_dataset
from .datasets import queue_dataset as queue_dataset
from .import_job import ImportRequest as ImportRequest
from .import_job import queue_import as queue_import
from .import_job import run_import as run_import
from .polling import Inbox as Inbox
from .polling import renew_request as renew_request
