"""Messages between Python and a page: JSON in which arrays travel as bytes. `js/wire.js` is the other end.

length of the JSON (4 bytes) | length of the arrays (4 bytes) | JSON | each array, padded to 8 bytes
"""

import json
import math
import struct
from typing import Any

import numpy as np

_LENGTHS = struct.Struct("<II")


def pack(message: object) -> bytes:
    parts: list[bytes] = []

    def set_aside(array: object) -> object:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"A page cannot be sent a {type(array).__name__}.")
        offset = sum(map(len, parts))
        parts.extend([array.tobytes(), bytes(-array.nbytes % 8)])
        return {"type": array.dtype.name, "shape": array.shape, "$offset": offset}

    text = json.dumps(message, default=set_aside, allow_nan=False).encode()
    return b"".join([_LENGTHS.pack(len(text), sum(map(len, parts))), text, *parts])


def unpack(packed: bytes) -> Any:
    arrays_start = _LENGTHS.size + _LENGTHS.unpack_from(packed)[0]

    def restore(value: dict[str, Any]) -> object:
        if "$offset" not in value:
            return value
        flat = np.frombuffer(packed, value["type"], math.prod(value["shape"]), arrays_start + value["$offset"])
        return flat.reshape(value["shape"]).copy()

    return json.loads(packed[_LENGTHS.size : arrays_start], object_hook=restore)
