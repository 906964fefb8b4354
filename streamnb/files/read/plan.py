"""What is wanted from one file: which of its columns a model reads, and as what."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ...config.files import FileOptions
from ...config.model import ModelConfig
from ...errors import ConfigError
from ...features.field_type import CellForm
from ...features.field_types import cell_forms
from ...messages.quoting import listed, quoted

NAME_THEM = "Name the label and the fields under [model] in streamnb.toml, which `streamnb init` writes."


def loose(name: str) -> str:
    """A column's name less its letter case and padding, with spaces, hyphens and underscores alike."""
    folded = unicodedata.normalize("NFKC", name).casefold().replace("\ufeff", "").replace("\u200b", "")
    return re.sub(r"[\s_-]+", " ", folded.strip())


def root(key: str) -> str:
    """The first step of a dotted path."""
    return key.partition(".")[0]


@dataclass
class ReadPlan:
    """The arguments of `reader.read`, and what follows from them. `file` is the name shown to the user."""

    file: str
    options: FileOptions
    model: ModelConfig | None
    labeled: bool = True
    keep_columns: bool = False
    label: str | None = None
    late_labels: bool = False

    def __post_init__(self) -> None:
        self.kinds: dict[str, CellForm | Literal["label", "plain"]] = {}
        """Each key that the model reads, and how its cells are converted."""
        self.fields: list[str] = []
        self.warnings: list[str] = []
        """Those that no chunk has carried yet."""
        self._ignored = set(map(loose, self.options.ignore))
        if model := self.model:
            self.kinds = dict.fromkeys(filter(None, [model.id, model.time]), "plain")
            self.kinds |= cell_forms(model)
            self.label, self.fields = model.label, list(model.sources.values())
        if self.label:
            self.kinds[self.label] = "label"

    def ignores(self, name: str) -> bool:
        return loose(name) in self._ignored

    def places(self, header: Sequence[str]) -> dict[str, int]:
        """Each event key's column, in the file's order."""
        names = [name.strip() for name in header]
        by_name: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            if name and not self.ignores(name):
                by_name.setdefault(loose(name), []).append(place)
        keys = self.kinds if self.model else dict.fromkeys(filter(None, names))
        places = {}
        for key in keys:
            near = by_name.get(loose(key), [])
            found = [at for at in near if names[at] == key] or [at for at in near if names[at] not in keys]
            if len(found) > 1:
                raise ConfigError(
                    f"{self.file}: columns {found[0] + 1} and {found[1] + 1} are both named {quoted(key)}. "
                    "Rename one, or name them all with --columns and pass over the header with --skip 1."
                )
            if found:
                places[key] = found[0]
        return dict(sorted(places.items(), key=lambda item: item[1]))

    def fault(self, keys: Iterable[str], warns: bool = True) -> str | None:
        """Why a file with only these keys cannot be used. If it can, warns of the fields that it lacks."""
        if not (model := self.model):
            return None
        found = set(keys)
        lacking = [key for key in self.fields if found.isdisjoint([key, root(key)])]
        if self.labeled and found.isdisjoint([model.label, root(model.label)]):
            return f"no label column {quoted(model.label)}"
        if lacking and lacking == self.fields:
            has_late_labels = self.late_labels and root(model.id) in map(root, found)
            return None if has_late_labels else f"none of the model's fields ({listed(self.fields)})"
        if lacking and warns:
            self.warnings.append(f"{self.file} has no column {listed(lacking)}, which the model reads.")
        return None

    def require(self, header: Iterable[str], keys: Iterable[str], remedy: str = "") -> None:
        """Raise ConfigError unless the keys that were found in this header are enough."""
        if fault := self.fault(keys):
            names = listed(filter(None, header))
            raise ConfigError(f"{self.file} has {fault}: it has {names}. {NAME_THEM}{remedy}")
