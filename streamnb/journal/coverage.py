"""Which messages of which topics a model has read."""

from msgspec import Struct, field
from msgspec.structs import replace

from .records import TopicOffsets, overlaid

LABELED = "labeled"
"""The input that every model has."""


class Coverage(Struct, frozen=True):
    """A topic is named "name/id", since one that is deleted and made again is another."""

    topics: dict[str, str] = field(default_factory=dict)
    """For each input, the topic that trainers read now."""
    start_offsets: TopicOffsets = field(default_factory=dict)
    """Where learning began, and so where it begins again if the store is lost."""
    next_offsets: TopicOffsets = field(default_factory=dict)
    """Where trainers go on or, in a topic that the model has left, where they stopped."""
    unread: dict[str, dict[int, list[tuple[int, int]]]] = field(default_factory=dict)
    """The ranges before `next_offsets` that were passed by: each one's first offset, and the one after it."""

    def has_read(self, topic: str, partition: int, offset: int) -> bool:
        """Whether trainers have read this message for these counts, or will yet read it."""
        if offset >= self.next_offsets.get(topic, {}).get(partition, 0):
            return topic in self.topics.values()
        return not any(first <= offset < end for first, end in self.unread.get(topic, {}).get(partition, ()))

    def reading(self, topic: str, offsets: dict[int, int], input: str = LABELED) -> "Coverage":
        """With an input now reading this topic. Partitions that have never been read begin at these offsets."""
        new = {
            topic: {p: offset for p, offset in offsets.items() if p not in self.next_offsets.get(topic, {})}
        }
        starts = overlaid(self.start_offsets, new)
        return replace(self.passing_to(new), topics=self.topics | {input: topic}, start_offsets=starts)

    def passing_to(self, offsets: TopicOffsets) -> "Coverage":
        """Moved to these offsets without reading what lies before them."""
        unread = {topic: dict(partitions) for topic, partitions in self.unread.items()}
        for topic, partitions in offsets.items():
            for partition, offset in partitions.items():
                own = unread.setdefault(topic, {})
                passed = self.next_offsets.get(topic, {}).get(partition, 0), offset
                own[partition] = [*own.get(partition, ()), passed]
        return replace(self, unread=unread).as_of(overlaid(self.next_offsets, offsets))

    def as_of(self, offsets: TopicOffsets) -> "Coverage":
        """As it was when trainers had reached these offsets, and had not moved in any other partition."""
        next_offsets = overlaid(self.start_offsets, offsets)
        unread: dict[str, dict[int, list[tuple[int, int]]]] = {}
        for topic, partitions in self.unread.items():
            for partition, ranges in partitions.items():
                limit = next_offsets.get(topic, {}).get(partition, 0)
                if kept := [(first, min(end, limit)) for first, end in ranges if first < min(end, limit)]:
                    unread.setdefault(topic, {})[partition] = kept
        return replace(self, next_offsets=next_offsets, unread=unread)
