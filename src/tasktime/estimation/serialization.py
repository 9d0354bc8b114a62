"""State as JSON. Arrays travel as their exact bytes, so restoring equals going on."""

import base64
import struct
from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def packed(vector: tuple[float, ...]) -> bytes:
    """For a vector that is kept long and seldom read. It takes a third of the memory."""
    return struct.pack(f"<{len(vector)}d", *vector)


def unpacked(data: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(data) // 8}d", data)


def _encoded(array: Array) -> tuple[tuple[int, ...], bytes]:
    return array.shape, array.astype("<f8").tobytes()


def _decoded(_: type, encoded: tuple[list[int], str]) -> Array:
    shape, data = encoded
    return np.frombuffer(base64.b64decode(data), "<f8").reshape(shape).astype(np.float64)


encode = msgspec.json.Encoder(enc_hook=_encoded).encode


def decode(data: bytes, shape: Any) -> Any:
    return _decoder(shape).decode(data)


@cache
def _decoder(shape: type) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(shape, dec_hook=_decoded)
