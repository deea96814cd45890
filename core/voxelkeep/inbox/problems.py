"""The inbox's folders that were not taken in, and wait for a person."""

from pydantic import BaseModel


class InboxProblem(BaseModel, frozen=True):
    """A folder that was not taken in, with the reason and the job that tried."""

    folder: str
    reason: str
    job: int
