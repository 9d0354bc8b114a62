"""Counting the values of a protobuf message before it is parsed, since two bytes of it can cost two hundred."""

from collections.abc import Iterator
from typing import Any

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def has_more_values(body: bytes, descriptor: Any, most: int) -> bool:
    """Whether the message that `descriptor` describes holds over `most` fields, at any depth.

    What is malformed is left for the parser to refuse.
    """
    if len(body) <= 2 * most:
        return False
    unread, values = [(memoryview(body), descriptor)], 0
    while unread:
        message, described = unread.pop()
        for number, content in _fields(message):
            if (values := values + 1) > most:
                return True
            if content and (field := described.fields_by_number.get(number)) and field.message_type:
                unread.append((content, field.message_type))
    return False


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview | None]]:
    """Each field's number, and its content if it has a length."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        content = None
        if wire_type == _VARINT:
            _, at = _varint(message, at)
        elif wire_type == _LENGTH_DELIMITED:
            length, at = _varint(message, at)
            content, at = message[at : at + length], at + length
        else:
            at += _FIXED_BYTES.get(wire_type, 0)
        yield number % 2**29, content


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    """The number that starts there, and where it ends."""
    value = place = 0
    for place, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            break
    return value, at + place + 1
