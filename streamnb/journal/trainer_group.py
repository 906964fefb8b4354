"""The note on each of a trainer's Kafka commits: which model the group serves, and where learning began."""

import re

from ..broker.protocol import Offsets
from ..errors import ConfigError
from .backend import Backend

_NOTE = re.compile(r"model (\S+) from (\d{1,19})")


class TrainerGroup:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._model = backend, backend.config.model.name
        self._name, self._topic = backend.config.groups.trainers, backend.config.topics.labeled

    def notes(self, start_offsets: Offsets) -> dict[int, str]:
        return {partition: f"model {self._model} from {start}" for partition, start in start_offsets.items()}

    def start_offsets(self) -> Offsets:
        """For each partition that has a commit. Raises ConfigError if the group is another model's."""
        return {partition: int(note[2]) if note else 0 for partition, note in self._read().items()}

    def is_own(self) -> bool:
        """False until the first partition's commit says so. Raises ConfigError if it is another model's."""
        return bool(self._read().get(0))

    def _read(self) -> dict[int, re.Match[str] | None]:
        committed = self._backend.broker.commit_notes(self._name, self._topic)
        notes = {partition: _NOTE.fullmatch(committed[partition]) for partition in sorted(committed)}
        # Of two models that start together each may have committed some. One of them must be able to go on.
        owner = next((note[1] for note in notes.values() if note), self._model)
        if owner != self._model:
            raise ConfigError(
                f'the group "{self._name}" reads {self._topic} for the model "{owner}". If "{self._model}" '
                "shared it, each would learn only part of the topic. Set groups.trainers to another name"
                + ("." if self._backend.is_embedded else f', or delete the group if "{owner}" is gone.')
            )
        return notes
