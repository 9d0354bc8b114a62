"""State as JSON. Arrays travel as their exact bytes, so restoring equals going on."""

import base64
from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def _pack(array: Array) -> tuple[tuple[int, ...], bytes]:
    return array.shape, array.astype("<f8").tobytes()


def _unpack(_: type, packed: tuple[list[int], str]) -> Array:
    shape, data = packed
    return np.frombuffer(base64.b64decode(data), "<f8").reshape(shape).astype(np.float64)


encode = msgspec.json.Encoder(enc_hook=_pack).encode


def decode(data: bytes, shape: Any) -> Any:
    return _decoder(shape).decode(data)


@cache
def _decoder(shape: type) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(shape, dec_hook=_unpack)
