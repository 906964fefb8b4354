"""Event times, for a model that forgets."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from ..bayes.arrays import Floats
from ..messages.quoting import quoted
from ..messages.refusals import Code, Refusal, RefusalError, Refused, unrefused
from .conversion import each, number_of, numbers, only

# As seconds this is the year 5138, and as milliseconds 1973.
_MILLISECONDS_FROM = 1e11


def _time_of(value: Any) -> float:
    """As epoch seconds or milliseconds. A time without a zone is UTC."""
    try:
        if isinstance(value, str):
            text = value.strip()
            # Eight digits are a date in ISO 8601's basic form.
            if text.replace(".", "", 1).isdecimal() and not (text.isdecimal() and len(text) == 8):
                return float(text)
            value = datetime.fromisoformat(text)
        if isinstance(value, datetime):
            return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
        return number_of(value)
    except ValueError:
        raise RefusalError(Code.NOT_A_TIME) from None


def event_times(values: list[Any], key: str, refused: Refused) -> Floats:
    """Epoch seconds, with NaN where there is none."""
    epochs = values if only(values, float, int) else each(values, _time_of, key, refused)
    times = numbers(epochs, key, refused)
    times = np.where(np.abs(times) >= _MILLISECONDS_FROM, times / 1000, times)
    for row in unrefused(np.flatnonzero(np.abs(times) >= _MILLISECONDS_FROM), refused):
        refused[row] = Refusal(Code.TIME_TOO_LARGE, key, value=quoted(values[row]))
    return times


def refuse_future(times_s: Floats, now_s: float, half_life_s: float, refused: Refused) -> None:
    """The latest event sets the model's clock, so one far ahead would make it forget everything."""
    slack_s = min(max(half_life_s, 5), 86_400)
    for row in unrefused(np.flatnonzero(times_s > now_s + slack_s), refused):
        refused[row] = Refusal(Code.FUTURE_TIME, ahead_s=times_s[row] - now_s, limit_s=slack_s)
