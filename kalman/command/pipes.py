"""Telling pipes from files, in the same way on every system."""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO


def is_pipe(file: BinaryIO) -> bool:
    """Say whether a file is a pipe, a terminal or the like. On Windows a pipe claims to be seekable."""
    try:
        return not stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except io.UnsupportedOperation:  # It is a Python object, which the system knows nothing of.
        return not file.seekable()


@contextlib.contextmanager
def writing(file: BinaryIO) -> Iterator[None]:
    """Raise `BrokenPipeError` if the reader of a pipe has gone. Windows calls that an invalid argument."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.EINVAL and is_pipe(file):
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
        raise
