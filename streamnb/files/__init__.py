"""Users' files to events."""

from .chunk import Chunk
from .reader import read

__all__ = ["Chunk", "read"]
