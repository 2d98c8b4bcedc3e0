"""A file's bytes, decompressed and in UTF-8, as often as they are wanted."""

import codecs
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import pyarrow as pa
from charset_normalizer import from_bytes

from marginfit.core.errors import InputError

_SAMPLE_BYTES = 2**18
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
_USUAL_COMPRESSION_RATIO = 4


def _detect_encoding(data: bytes, place: str) -> str:
    match = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best()
    if match is None:
        raise InputError(
            f"{place} is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with "
            "--encoding, or save it as CSV, Parquet or xlsx."
        )
    return match.encoding


def as_utf8(data: bytes, place: str) -> str:
    """A chunk as text. A long file may show only after its start that it is not in UTF-8."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode(_detect_encoding(data, place))


class Stream:
    """A file on disk, or the whole `content` that a pipe gave."""

    def __init__(self, label: str, content: bytes | None = None) -> None:
        self.label, self.content, self.encoding = label, content, "utf-8"
        self.path = os.path.abspath(label)
        self.size = os.path.getsize(label) if content is None else len(content)

    def raw(self) -> pa.NativeFile:
        """The bytes as they are stored."""
        file = pa.OSFile(self.path) if self.content is None else pa.BufferReader(self.content)
        if file.size() != self.size:
            raise InputError(f"{self.label} changed while it was being read. Run this again.")
        return file

    @cached_property
    def _compression(self) -> str | None:
        with self.raw() as file:
            start = file.read(8)
        known = (name for magic, name in _COMPRESSIONS.items() if start.startswith(magic))
        return next(known, None)

    def is_verbatim(self) -> bool:
        """Whether `open` gives the stored bytes, so that any stretch can be read on its own."""
        return self.encoding == "utf-8" and not self._compression

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """The decompressed bytes, in UTF-8 once `settle_encoding` was called."""
        try:
            with pa.input_stream(self.raw(), self._compression) as source:
                recoded = pa.transcoding_input_stream(source, self.encoding, "utf_8")
                yield io.BufferedReader(recoded, 2**16)
        except UnicodeError as error:
            raise InputError(
                f"{self.label} is not all in {self.encoding}. Name its encoding with --encoding."
            ) from error
        except OSError as error:
            raise InputError(f"{self.label} could not be read: {error}") from error

    def start(self, size: int = _SAMPLE_BYTES) -> bytes:
        """The first bytes."""
        with self.open() as file:
            return file.read(size)

    def settle_encoding(self, stated: str | None) -> None:
        """Take the encoding that the user stated, or else find it."""
        sample = self.start()
        if len(sample) == _SAMPLE_BYTES:
            while sample[-1:] >= b"\x80":  # The cut must not fall inside a character.
                sample = sample[:-2]
        try:
            self.encoding = codecs.lookup(stated or _detect_encoding(sample, self.label)).name
        except LookupError:
            raise InputError(f"--encoding {stated!r} is not a known encoding.") from None
        if self.encoding == "utf-8" and sample[:8].count(0) == 4:
            raise InputError(f"{self.label} may be UTF-16. If so, pass --encoding utf-16-le.")
        if sample.startswith(codecs.BOM_UTF8):
            self.encoding = "utf_8_sig"

    def estimate_bytes(self) -> int:
        """Roughly how long the text is."""
        return self.size * (_USUAL_COMPRESSION_RATIO if self._compression else 1)
