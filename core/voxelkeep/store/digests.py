"""The hash that a stored file carries in its name."""

import hashlib
from io import BufferedIOBase
from pathlib import Path
from typing import IO, cast

DIGEST_LENGTH = 32
DIGEST = f"[0-9a-f]{{{DIGEST_LENGTH}}}"


def digest(data: bytes) -> str:
    """Hashes bytes, to the first 32 hexadecimal digits of their SHA-256."""
    return hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH]


def stream_digest(stream: IO[bytes]) -> str:
    """Hashes the rest of a stream as `digest` would, without holding it in memory."""
    return hashlib.file_digest(cast(BufferedIOBase, stream), "sha256").hexdigest()[:DIGEST_LENGTH]


def file_digest(path: Path) -> str:
    """Hashes a file's content as `digest` would, without holding it in memory."""
    with path.open("rb") as stream:
        return stream_digest(stream)


def digest_in_name(name: str) -> str:
    """Takes the hash out of `stem.HASH.suffix`."""
    return name.split(".")[-2]
