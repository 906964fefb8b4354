"""Which of a table's columns a model learns from. `learn` sends only those, so its messages say which they are."""

import hashlib
import unicodedata
import zlib
from collections.abc import Iterable

import msgspec

from ..config.model import ModelConfig
from ..features.field_types import cell_forms
from ..journal.identities import SourceFile


class ModelColumns:
    def __init__(self, model: ModelConfig) -> None:
        self._model, kinds = model.name, cell_forms(model)
        self._checksums = {key: zlib.crc32(msgspec.json.encode([key, kind])) for key, kind in kinds.items()}
        self.digest = hashlib.sha256(msgspec.json.encode(sorted(kinds.items()))).hexdigest()[:16]
        """Part of the stored format."""

    def of_table(self, file: SourceFile, header: Iterable[str]) -> SourceFile:
        read, names = list(self._checksums.values()), list(map(_name_checksum, header))
        return msgspec.structs.replace(file, columns_digest=self.digest, read=read, header=names)

    def are_in(self, file: SourceFile) -> bool:
        """Whether this model can learn from the rows that were sent of a file."""
        if file.columns_digest in ("", self.digest):
            return True
        # `learn` compares a file with its earlier versions only as read for the same columns, so after a
        # reset that changed them it starts afresh.
        # A message of format 1 does not say which columns its table had, so it may lack any.
        if file.model == self._model or (file.name and not file.read):
            return False
        read, header = set(file.read), set(file.header)
        unread = [key for key, checksum in self._checksums.items() if checksum not in read]
        return not any(
            _name_checksum(name) in header for key in unread for name in (key, key.partition(".")[0])
        )


def _name_checksum(name: str) -> int:
    """Of its letters and digits alone, so that it is the same for any spellings that a reader would match."""
    letters = filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())
    return zlib.crc32("".join(letters).encode())
