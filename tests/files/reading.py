"""Read a file's content and gather its chunks."""

from types import SimpleNamespace

from streamnb.config.files import FileOptions
from streamnb.config.model import Field, ModelConfig
from streamnb.files.read.reader import read

TEXT = ModelConfig()
MIXED = ModelConfig(fields={"text": Field("text"), "amount": Field("number"), "zip": Field("category")})


def write(folder, content, name="data.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(folder / name)


def gather(path, model=TEXT, labeled=True, keep_columns=False, **options):
    chunks = list(read(path, FileOptions(**options), model, labeled=labeled, keep_columns=keep_columns))
    parts = ("events", "lines", "refused", "warnings", "cells")
    joined = {part: [item for chunk in chunks for item in getattr(chunk, part) or ()] for part in parts}
    return SimpleNamespace(chunks=chunks, bad_lines=[line for line, _ in joined["refused"]], **joined)
