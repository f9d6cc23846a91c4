"""A compact index of a long text's middle. It is built in bulk, which is quick even for megabytes."""

import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from forewarn.checks.text import ADDRESS, LONGEST_PHRASE, plain_text

_SIZE, _OVERLAP = 200_000, 4000
_SHORT_HASH = re.compile(r"(?=\d*+[a-f])[0-9a-f]{7,12}")
# A word is a run of ASCII digits or letters, and its hash is the sum of a random number for each of those.
_KINDS = bytes(chr(code).isdigit() + 2 * chr(code).isalpha() for code in range(256))
_SALTS = np.random.default_rng(0).integers(2**32, size=2**16, dtype=np.uint32)


def _hashes(text: str) -> list[np.ndarray]:
    """Of the words, of the pairs of words, and of the triples, as far as the text has any."""
    spelt = f"{plain_text(text)} ".encode("ascii", "replace")
    codes, kinds = np.frombuffer(spelt, np.uint8), np.frombuffer(spelt.translate(_KINDS), np.int8)
    starts = np.flatnonzero(np.append(True, kinds[1:] != kinds[:-1]))
    firsts = np.repeat(starts.astype(np.uint16), np.diff(starts, append=len(spelt)))
    salts = _SALTS.take((np.arange(len(spelt), dtype=np.uint16) - firsts) << 7 | codes)
    hashes = [words := np.add.reduceat(salts, starts, dtype=np.uint32)[kinds[starts] > 0]]
    for size in range(1, min(LONGEST_PHRASE, len(words))):
        hashes.append(hashes[-1][:-1] * np.uint32(0x9E3779B1) + words[size:])
    return hashes


class Middle:
    def __init__(self, text: str) -> None:
        self._text, self._indices = text, list[np.ndarray]()
        for part in self._stretches():
            hashes = np.sort(np.concatenate([np.zeros(1, np.uint32), *_hashes(part)]))
            self._indices.append(hashes[np.append(True, hashes[1:] != hashes[:-1])])

    @cached_property
    def _addresses(self) -> str:
        return f" {' '.join(' '.join(ADDRESS.findall(plain_text(part))) for part in self._stretches())} "

    def _stretches(self) -> Iterator[str]:
        return (self._text[start : start + _SIZE + _OVERLAP] for start in range(0, len(self._text), _SIZE))

    def holds(self, value: str) -> bool:
        """When in doubt it does, as for a value with no ASCII word, since doubt is no evidence."""
        sought = _hashes(value)[-1]
        if any((own.take(own.searchsorted(sought), mode="clip") == sought).all() for own in self._indices):
            return not ADDRESS.fullmatch(value) or f" {value.casefold()} " in self._addresses
        return bool(_SHORT_HASH.fullmatch(value)) and value in self._text
