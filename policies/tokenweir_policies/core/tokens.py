"""Token counts, from a vocabulary that ships with the package."""

import functools
import gzip
import hashlib
import io
from binascii import a2b_base64
from importlib.resources import files

import tiktoken

VOCABULARY_SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"

# The vocabulary's own rule for splitting text into words.
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_WORDS = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# A long run of one character overflows the tokenizer's stack, so text is counted in slices.
_SLICE_CHARS = 16_384
_MAX_SLICES = 16


@functools.cache
def encoding() -> tiktoken.Encoding:
    packed = files(__package__).joinpath("data", "o200k_base.tiktoken.gz").read_bytes()
    vocabulary = gzip.decompress(packed)
    if hashlib.sha256(vocabulary).hexdigest() != VOCABULARY_SHA256:
        raise RuntimeError("the bundled token vocabulary is damaged; reinstall tokenweir")
    ranks = {a2b_base64(word): int(rank) for word, rank in map(bytes.split, io.BytesIO(vocabulary))}
    del packed, vocabulary
    loaded = tiktoken.Encoding(
        "o200k_base", pat_str=_WORDS, mergeable_ranks=ranks, special_tokens={}
    )
    ranks.clear()  # the tokenizer has its own copy, and keeps this one only to be pickled
    return loaded


def count_tokens(text: str) -> int:
    """Counts a text; past about 260,000 characters, estimates it from evenly spread samples."""
    encode = encoding().encode_ordinary
    if len(text) <= _SLICE_CHARS:
        return len(encode(text))
    step = max(_SLICE_CHARS, len(text) // _MAX_SLICES)
    slices = [text[start : start + _SLICE_CHARS] for start in range(0, len(text), step)]
    return sum(len(encode(piece)) for piece in slices) * len(text) // sum(map(len, slices))
