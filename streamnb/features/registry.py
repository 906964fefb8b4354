"""What all the trainers of a model have to agree on before they fold: list sizes and the set of classes."""

from collections.abc import Iterable, Mapping


class Registry:
    """First come, first registered. This one lives in memory; the store has one that workers share."""

    def __init__(self, max_classes: int, sizes: Mapping[str, int] = {}, labels: Iterable[str] = ()) -> None:
        self.max_classes = max_classes
        self.sizes = dict(sizes)
        self.labels = set(labels)

    def register(self, sizes: Mapping[str, int], labels: Iterable[str]) -> None:
        """Add these labels while there is room, and the sizes of the fields that have none yet."""
        self.sizes = {**sizes, **self.sizes}
        for label in labels:
            if len(self.labels) < self.max_classes:
                self.labels.add(label)
