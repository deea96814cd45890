import pytest

from tests.support.bids import Dataset
from voxelkeep.inbox import import_job


@pytest.fixture
def bids(lab, tmp_path, monkeypatch):
    """An empty BIDS dataset. The signal tests that would follow its imports are not queued."""
    monkeypatch.setattr(import_job, "queue_check", lambda *_: None)
    return Dataset(tmp_path / "bids", lab.names)
