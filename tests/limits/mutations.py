"""Random changes to texts, to bytes, and to the structure of decoded values."""

import json
import math

import numpy as np
from msgpack import ExtType

DTYPES = ["?", "<u2", "<i8", "<u8", "<f8"]
NUMBERS = [0, 1, -1, 2, 3, 255, 65_535, 65_536, 2**31, 2**53, 2**63 - 1, -(2**63), 2**64 - 1]
NUMBERS += [0.5, -0.0, 5e-324, 1e50, 1e100, -1e100, 1e289, 1e308, math.inf, -math.inf, math.nan]
ODD = [None, True, "", " ", "c0", "text", b"\xff", [], {}, [[]], [None], [1, "a"], {"": 1}, {1: 1, "1": 1}]
ODD += [{"size": 3, "indices": [0, 2], "values": [1, 2]}, {"indices": [-1], "values": [1]}, {"indices": [0]}]
CHARACTERS = "aZ9_ .!\0\n\x7f\x80éßİ\u0301\u0f73\u200b\u200d\ufe0f\ufdfa\ud800中ก😀\U0001f3fd\U0010ffff"


def text(random):
    return "".join(
        (random.choice(CHARACTERS) if random.random() < 0.9 else chr(random.randrange(0x110000)))
        * random.choice([1, 1, 1, 1, 2, 70])
        for _ in range(random.choice([0, 1, 2, 5, 40]))
    )


def damaged(random, data):
    at, length = random.randrange(len(data) + 1), random.choice([1, 1, 2, 8])
    patch = random.choice(
        [random.randbytes(length), b"\xff" * length, b"\0" * length, b"", data[at : at + 20]]
    )
    return data[:at] + patch + (data[at + length :] if random.random() < 0.9 else b"")


def as_json(value):
    return json.dumps(value, default=repr, skipkeys=True).encode()


def mutated(random, value):
    """A copy with one part changed, most often a leaf."""
    if isinstance(value, dict | list) and value and random.random() < 0.95:
        copy = value.copy()
        places = list(value) if isinstance(value, dict) else range(len(value))
        place = random.choices(places, [len(repr(value[one])) ** 0.5 for one in places])[0]
        roll = random.random()
        if roll < 0.04:
            del copy[place]
        elif roll < 0.08:
            copy[place] = value[random.choice(places)]
        elif roll < 0.1 and isinstance(copy, list):
            copy.append(value[place])
        elif roll < 0.1:
            copy[random.choice(["other", "previous_label"])] = copy.pop(place)
        else:
            copy[place] = mutated(random, value[place])
        return copy
    if isinstance(value, ExtType) and random.random() < 0.95:
        return _mutated_array(random, value)
    if isinstance(value, str) and random.random() < 0.5:
        return text(random).replace("\ud800", "").encode(errors="replace").decode()
    return random.choice(
        NUMBERS if isinstance(value, int | float) and random.random() < 0.8 else NUMBERS + ODD
    )


def _mutated_array(random, packed):
    """Still a well-formed array, with another element, shape or type."""
    code, axes = packed.code, int.from_bytes(packed.data[:4], "little")
    shape = np.frombuffer(packed.data, "<u4", axes, 4).tolist()
    array = np.frombuffer(packed.data, DTYPES[code], offset=4 + 4 * axes).reshape(shape).copy()
    roll, axis = random.random(), random.randrange(axes)
    if roll < 0.6 and array.size:
        where = random.randrange(array.size) if roll < 0.45 else slice(None)
        array.reshape(-1)[where] = np.array(random.choice(NUMBERS)).astype(array.dtype)
    elif roll < 0.75:
        array = array.take(range(random.randrange(shape[axis] + 1)), axis)
    elif roll < 0.85:
        array = np.concatenate([array, array], axis)
    elif roll < 0.95:
        array = random.choice([array[None], array.reshape(-1), array.T])
    else:
        code = random.randrange(len(DTYPES))
    return ExtType(
        code, np.array([array.ndim, *array.shape], "<u4").tobytes() + array.astype(DTYPES[code]).tobytes()
    )
