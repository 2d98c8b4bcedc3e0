"""A file's bytes, decompressed and in UTF-8, as often as they are wanted."""

import codecs
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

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


@dataclass
class Stream:
    """A file on disk, or the whole of what a pipe gave."""

    label: str
    content: bytes | None = None
    encoding: str = "utf_8"

    def _raw(self) -> pa.NativeFile:
        return pa.OSFile(self.label) if self.content is None else pa.BufferReader(self.content)

    def _compression(self) -> str | None:
        with self._raw() as file:
            start = file.read(8)
        return next(
            (name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None
        )

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """The decompressed bytes, in UTF-8 once `settle_encoding` was called."""
        try:
            with pa.input_stream(self._raw(), self._compression()) as source:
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
        if sample.startswith(codecs.BOM_UTF8):
            self.encoding = "utf_8_sig"

    def estimate_bytes(self) -> int:
        """Roughly how long the text is."""
        size = os.path.getsize(self.label) if self.content is None else len(self.content)
        return size * (_USUAL_COMPRESSION_RATIO if self._compression() else 1)
