"""The `[feedback]` table."""

from .section import Section, seconds


class FeedbackConfig(Section, frozen=True):
    window: str | float | None = None
    """How long scorers remember an event for its label. Unset, they remember none."""
    grace: str | float = "10s"
    """How long a label waits for an event that no scorer has remembered yet."""

    def __post_init__(self) -> None:
        seconds(self.grace)
        if self.window is not None:
            seconds(self.window)

    @property
    def window_s(self) -> float:
        return 0 if self.window is None else seconds(self.window)
