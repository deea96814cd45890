"""Removes a gallery from the study."""

from voxelkeep.jobs.idle import delete_unrecorded_if_idle, require_idle
from voxelkeep.store import lookup
from voxelkeep.store.database import Store


def remove_gallery(store: Store, name: str) -> None:
    """Deletes a gallery's index. Its pictures are not touched."""
    with store.write() as db:
        require_idle(db, store.files)
        gallery = lookup.get_gallery(db, name)
        for relative in (gallery.vectors_path, gallery.names_path):
            store.files.markers.put("unrecorded", relative)
        db.delete(gallery)
        lookup.record_event(db, f"Removed the gallery {name}")
    delete_unrecorded_if_idle(store)
