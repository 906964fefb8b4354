"""Which of a file's columns a model reads, and as what."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal

from ...config.files import FileOptions
from ...config.model import ModelConfig
from ...errors import ConfigError
from ...features.field_type import CellForm
from ...features.field_types import field_types
from ...messages.events import PREVIOUS_LABEL
from ...messages.quoting import listed, quoted

ColumnKind = CellForm | Literal["label", "plain"]
NAME_THEM = "Name the label and the fields under [model] in streamnb.toml, which `streamnb init` writes."


def loose(name: str) -> str:
    """A column's name less its letter case and padding, with spaces, hyphens and underscores alike."""
    folded = unicodedata.normalize("NFKC", name).casefold().replace("\ufeff", "").replace("\u200b", "")
    return re.sub(r"[\s_-]+", " ", folded.strip())


class ColumnMatcher:
    """With no model, every column is read as it stands, and `label` is a name to look for in the header."""

    def __init__(
        self,
        model: ModelConfig | None,
        options: FileOptions,
        labeled: bool,
        label: str | None = None,
        late_labels: bool = False,
    ) -> None:
        self.model = model
        self.labeled = labeled
        self._late_id = model.id.partition(".")[0] if model and late_labels else None
        self.label = model.label if model else label
        self.kinds: dict[str, ColumnKind] = {}
        """Each key that the model reads, and how its cells are converted."""
        self.fields: list[str] = []
        self._ignored = set(map(loose, options.ignore))
        if model:
            self.kinds = dict.fromkeys(filter(None, [model.id, model.time]), "plain")
            self.kinds[PREVIOUS_LABEL] = "label"
            if model.weight:
                self.kinds[model.weight] = "number"
            self.kinds |= {one.source: one.cell_form for one in field_types(model).values()}
            self.fields = list(model.sources.values())
        if self.label:
            self.kinds[self.label] = "label"

    def ignores(self, name: str) -> bool:
        return loose(name) in self._ignored

    def places(self, file: str, header: Sequence[str]) -> dict[str, int]:
        """Each event key's column, in the file's order."""
        names = [name.strip() for name in header]
        by_name: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            if name and not self.ignores(name):
                by_name.setdefault(loose(name), []).append(place)
        keys = list(self.kinds) if self.model else [name for name in names if name]
        exact = set(keys)
        places = {}
        for key in keys:
            near = by_name.get(loose(key), [])
            found = [at for at in near if names[at] == key] or [at for at in near if names[at] not in exact]
            if len(found) > 1:
                raise ConfigError(
                    f"{file}: columns {found[0] + 1} and {found[1] + 1} are both named {quoted(key)}. "
                    "Rename one, or name them all with --columns and pass over the header with --skip 1."
                )
            if found:
                places[key] = found[0]
        return dict(sorted(places.items(), key=lambda item: item[1]))

    def absent(self, found: Iterable[str]) -> tuple[str | None, list[str]]:
        """Why a file with only these keys cannot be used, if it cannot, and the fields that it lacks."""
        keys = set(found)
        lacking = [key for key in self.fields if key not in keys and key.partition(".")[0] not in keys]
        label = self.label
        if self.model and self.labeled and label and not {label, label.partition(".")[0]} & keys:
            return f"no label column {quoted(label)}", lacking
        if self.fields and len(lacking) == len(self.fields):
            if self._late_id in {key.partition(".")[0] for key in keys}:
                return None, []
            return f"none of the model's fields ({listed(self.fields)})", lacking
        return None, lacking

    def check(self, file: str, header: Iterable[str], found: Iterable[str], remedy: str = "") -> list[str]:
        """Warnings about the columns that were found. Raises ConfigError if they are not enough."""
        fault, lacking = self.absent(found)
        if fault:
            raise ConfigError(
                f"{file} has {fault}: it has {listed(filter(None, header))}. {NAME_THEM}{remedy}"
            )
        return [f"{file} has no column {listed(lacking)}, which the model reads."] if lacking else []
