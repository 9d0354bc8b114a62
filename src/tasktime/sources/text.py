"""From bytes, as people really save them, to text."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO

from tasktime.domain.errors import InvalidInput

HEAD_BYTES = 1 << 20
MAX_LINE = 256 << 20

_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet or zip archive; save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook; save it as CSV",
    b"PAR1": "a Parquet file; save it as CSV or JSON Lines",
    b"SQLite format": "a SQLite database; to use a tasktime store, name it with --db",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"\xfd7zXZ": "compressed with xz; unpack it first",
    b"BZh9": "compressed with bzip2; unpack it first",
}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("tasktime-windows", _as_windows_text)


class Text:
    """A seekable file, gzipped or not, in UTF-8, UTF-16, UTF-32 or Windows' Western encoding."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._gzipped = file.read(2) == b"\x1f\x8b"
        try:
            start = self._bytes().read(HEAD_BYTES)
        except (OSError, EOFError, zlib.error) as error:
            raise _damaged(error) from None
        for magic, what in _NOT_TEXT.items():
            if start.startswith(magic):
                raise InvalidInput("", f"it is {what}")
        self._encoding = _encoding(start)
        self._errors = "tasktime-windows" if self._encoding == "utf-8-sig" else "replace"
        self.head = start.decode(self._encoding, self._errors)
        """The first megabyte."""

    def lines(self) -> Iterator[str]:
        """Every line from the start, with its own line end."""
        reader = io.TextIOWrapper(self._bytes(), self._encoding, self._errors, newline="")
        try:
            while line := reader.readline(MAX_LINE):
                if len(line) == MAX_LINE:
                    raise InvalidInput("", f"a line is longer than {MAX_LINE >> 20} MiB; save it as JSON Lines")
                yield line.removeprefix("\ufeff")  # files that were joined keep their byte order marks
        except (OSError, EOFError, zlib.error) as error:
            raise _damaged(error) from None
        finally:
            if not self._file.closed:
                reader.detach()

    def _bytes(self) -> IO[bytes]:
        self._file.seek(0)
        return gzip.GzipFile(fileobj=self._file, mode="rb") if self._gzipped else self._file  # type: ignore[return-value]


def _encoding(start: bytes) -> str:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    first = start[:200]
    if first.count(0) > len(first) / 3:
        return "utf-16-le" if first[1::2].count(0) > first[::2].count(0) else "utf-16-be"
    return "utf-8-sig"


def _damaged(error: Exception) -> InvalidInput:
    return InvalidInput("", f"it is damaged or cut short ({error}); copy it again")
