"""Searching by name, without regard to case, accents or the space in `80 GB`."""

import re
import unicodedata
from functools import lru_cache

_WORD_OR_PHRASE = re.compile(r'"([^"]*)"?|([^\s"]+)')
_GIGABYTES = re.compile(r"(?<=\d) gb\b")
_CURLY_QUOTES = str.maketrans("“”„", '"""')


class Search:
    """A word may be any part of a name. A phrase in quotes must stand whole: `"A10"` does not find an A100."""

    def __init__(self, text: str) -> None:
        self._patterns = []
        for phrase, word in _WORD_OR_PHRASE.findall(_folded(text.translate(_CURLY_QUOTES))):
            if phrase.strip():
                self._patterns.append(re.compile(rf"(?<![^\W_]){re.escape(phrase.strip())}(?![^\W_])"))
            elif word:
                whole_number = r"(?<!\d)" if re.fullmatch(r"\d+gb", word) else ""
                self._patterns.append(re.compile(whole_number + re.escape(word)))

    def finds(self, *names: object) -> bool:
        if not self._patterns:
            return True
        text = "\n".join([_folded(str(name)) for name in names])
        return all(pattern.search(text) for pattern in self._patterns)


@lru_cache(maxsize=4096)
def _folded(text: str) -> str:
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return _GIGABYTES.sub("gb", " ".join(text.casefold().split()))
