"""A refusal's reason with nothing of the event in it, for `[dead_letters] payload = false`.

Nothing is scrubbed out. The result is put together from the phrases here and the configuration's own names,
so a reason that is worded in a new way loses its detail instead of leaking it.
"""

from ..config.model import ModelConfig
from ..messages.events import PREVIOUS_LABEL

# Part of a reason, and what to say for it if that differs.
_PHRASES = {
    "the message has no value": "the message has no value (a tombstone)",
    "the message is empty": "",
    "the message is nested too deeply": "",
    "the message is not valid JSON": "",
    "the message is neither msgpack nor JSON": "",
    "Set messages.registry": "the message is framed for a Schema Registry. Set messages.registry.",
    "the schema ": "the message cannot be read with its schema",
    "the message was decoded to": "the message was decoded to something that is no event",
    "the decoder ": "messages.decoder refused the message",
    ", not a map": "not a map",
    "the event has none of the model's fields": "",
    "within feedback.window": "no event with the label's id was scored within feedback.window",
    "the prediction is too large": "",
    "the event has no label": "",
    "the label is empty": "",
    "is not valid Unicode": "not valid Unicode",
    "is not in labels.allowed": "the label is not in labels.allowed",
    "limits.message_bytes": "the message is larger than limits.message_bytes",
    "limits.events_per_list": "the list is longer than limits.events_per_list",
    "limits.features_per_event": "the event has more features than limits.features_per_event",
    "limits.label_length": "the label is longer than limits.label_length",
    "limits.classes": "the label would be one class more than limits.classes",
    "too many for its number fields": "the label would be one class too many for the number fields",
    "not a string": "",
    "not a string, an integer or a boolean": "",
    "not a string, a finite number or a boolean": "",
    "not a number": "",
    "an empty list": "",
    "a number must be within": "a number is too large",
    "a weight must be from": "a weight is negative or too large",
    "not a list of numbers, a map of name to number, or {size, indices, values}": "",
    "names a feature twice": "",
    "needs a list of values as long as its indices": "",
    "size must be a whole number above zero": "",
    "indices must be whole numbers from 0 to size - 1": "",
    "has an index twice": "",
    "has a negative count": "",
    "has a count other than 0 or 1": "",
    "numbers, but the": "has the wrong number of numbers",
    "has the index": "has an index past the field's size",
    "not an ISO 8601 time or epoch seconds or milliseconds": "",
    "too large for epoch seconds or milliseconds": "",
    "s in the future": "the event's time is in the future",
    "a correction needs the time of the event that it corrects": "",
}


class Discreet:
    def __init__(self, model: ModelConfig) -> None:
        keys = list(model.sources.values())
        keys += filter(None, [model.label, model.id, model.weight, model.time, PREVIOUS_LABEL])
        self._openings = {
            key: tuple(
                f"{part}{key} {verb} "
                for part in ("", "an item of ", "a count of ")
                for verb in ("is", "has")
            )
            for key in keys
        }

    def reason(self, full: str) -> str:
        # The event is quoted before the verdict, and may itself hold a phrase: the last and longest wins.
        ends = [(full.rfind(part) + len(part), len(part), part) for part in _PHRASES if part in full]
        part = max(ends)[2] if ends else None
        verdict = _PHRASES[part] or part if part else "refused; the reason would quote the event"
        key = next((key for key, openings in self._openings.items() if full.startswith(openings)), None)
        return f"{key}: {verdict}" if key else verdict
