"""Image encoding and atomic file writes."""

import errno
import io
import itertools
import os
import secrets
import shutil
import warnings
from pathlib import Path

lazy from PIL import Image

from .colors import Pixels


def encode(pixels: Pixels, image_format: str) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, compress_level=3, quality=95)
    return buffer.getvalue()


def write_atomically(path: str | os.PathLike[str], data: bytes) -> Path:
    """Write `data` to a temporary file that then replaces `path`. Return the path of the result.

    The result has a different name if `path` cannot be replaced, as on Windows while a program has it open.
    `agents.utils.io` duplicates this logic, since the env must not import `agents`.
    tests/project/test_contracts.py covers both.
    """
    target = Path(os.path.expanduser(path)).resolve()
    temporary_path = target.with_name(f".tmp-{secrets.token_hex(4)}")
    try:
        if target.exists() and not target.is_file():
            raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "Not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "Permission denied")
        temporary_path.write_bytes(data)
        if target.exists():
            shutil.copymode(target, temporary_path)
        try:
            temporary_path.replace(target)
        except PermissionError:
            candidates = (target.with_stem(f"{target.stem}-{index}") for index in itertools.count(2))
            alternative = temporary_path.replace(next(candidate for candidate in candidates if not candidate.exists()))
            warnings.warn(f"{path} is in use, so this was saved as {alternative}.", stacklevel=3)
            return alternative
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # Report `path`, not the temporary file.
    finally:
        temporary_path.unlink(missing_ok=True)
    return Path(os.path.expanduser(path))
