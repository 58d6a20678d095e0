"""Giving each run of a program the same standard input."""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class RepeatedInput:
    """A terminal is shared, and a file is rewound. What comes from a pipe is kept and sent again.

    A pipe is read only as far as the runs take it, since it may never end.
    """

    def __init__(self) -> None:
        self._is_shared = sys.stdin is None or sys.stdin.isatty()
        self._start = None if self._is_shared or not sys.stdin.seekable() else sys.stdin.tell()
        self._kept = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._reading = threading.Lock()

    def _piece_at(self, offset: int) -> bytes:
        """An earlier run's thread may still be waiting for the pipe."""
        size = 1 << 16
        if piece := os.pread(self._kept.fileno(), size, offset):
            return piece
        with self._reading:
            if self._kept.tell() == offset:
                self._kept.write(os.read(0, size))
        return os.pread(self._kept.fileno(), size, offset)

    def _send(self, pipe: int) -> None:
        offset = 0
        with suppress(BrokenPipeError), open(pipe, "wb", buffering=0) as stream:
            while piece := self._piece_at(offset):
                offset += stream.write(piece)

    @contextmanager
    def for_a_run(self) -> Iterator[int | None]:
        """Give the descriptor that the run should read, or None for our own."""
        if self._start is not None:
            os.lseek(0, self._start, os.SEEK_SET)
        if self._is_shared or self._start is not None:
            yield None
            return
        reader, writer = os.pipe()
        threading.Thread(target=self._send, args=(writer,), daemon=True).start()
        try:
            yield reader
        finally:
            os.close(reader)
