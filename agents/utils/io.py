"""Atomic file writes, and result archives.

An archive is a NumPy ``.npz`` file of plain arrays, with one JSON string that describes them. It contains no pickle.
"""

import itertools
import json
import os
import platform
import secrets
import shutil
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
lazy from importlib import metadata

import numpy as np
from numpy.typing import NDArray

FORMAT_VERSIONS = {"comparison": 1, "benchmark report": 2}

Arrays = Mapping[str, NDArray[Any]]


def check_writable(path: str | os.PathLike[str]) -> None:
    target = Path(os.path.expanduser(path)).resolve()
    if target.is_dir():
        raise ValueError(f"Cannot write {path}: it is a directory. Specify a file name.")
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: the directory {target.parent} does not exist. Create it first.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {path}: it is not a regular file. Choose another name.")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise ValueError(f"Cannot write {path}: permission denied. Choose another location.")


def write_atomically(path: str | os.PathLike[str], write: Callable[[Path], object]) -> Path:
    """Call `write` on a temporary file, rename that to `path`, and return the path of the saved file.

    If `path` cannot be replaced, as on Windows while a spreadsheet has it open, warn and save under a numbered name.
    """
    check_writable(path)
    target = Path(os.path.expanduser(path)).resolve()
    # Use the target's directory: on Windows, a file created in a temporary directory keeps its owner-only permissions.
    temporary_path = target.with_name(f".tmp-{secrets.token_hex(4)}{Path(path).suffix}")
    try:
        write(temporary_path)
        if target.exists():
            shutil.copymode(target, temporary_path)
        try:
            temporary_path.replace(target)
        except PermissionError:
            candidates = (target.with_stem(f"{target.stem}-{n}") for n in itertools.count(2))
            fallback_path = temporary_path.replace(
                next(candidate for candidate in candidates if not candidate.exists())
            )
            warnings.warn(f"{path} is in use, so the output was saved as {fallback_path}.", stacklevel=3)
            return fallback_path
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # Report `path`, not the temporary file.
    finally:
        temporary_path.unlink(missing_ok=True)
    return Path(os.path.expanduser(path))


def check_archive_type(path: str | os.PathLike[str], archive_type: str | None) -> None:
    """Raise ValueError if writing to `path` would replace an archive whose type is not `archive_type`."""
    try:
        with Path(os.path.expanduser(path)).open("rb") as file:
            saved_type = str(np.lib.npyio.NpzFile(file, allow_pickle=False)["kind"])
    except Exception:  # The file is missing, or is not an archive. A corrupt zip file can raise almost any exception.
        return
    if saved_type != archive_type and saved_type in FORMAT_VERSIONS:
        raise ValueError(f"Cannot write {path}: it contains a saved {saved_type}. Choose another name, or delete it.")


def save_archive(
    path: str | os.PathLike[str], archive_type: str, description: Mapping[str, Any], arrays: Arrays
) -> Path:
    check_writable(path)
    check_archive_type(path, archive_type)
    header = {"kind": archive_type, "format_version": FORMAT_VERSIONS[archive_type], "about": json.dumps(description)}
    contents: dict[str, Any] = {**header, **arrays}

    def write(temporary_path: Path) -> None:
        with temporary_path.open("wb") as file:  # NumPy would append .npz to a file name.
            np.savez(file, **contents)

    return write_atomically(path, write)


def load_archive(path: str | os.PathLike[str], archive_type: str) -> tuple[dict[str, Any], Arrays]:
    """Return the JSON description and the arrays of an archive. Raise ValueError if it is invalid."""
    with Path(os.path.expanduser(path)).open("rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            file.seek(-12, os.SEEK_END)  # The zip trailer's member count. `zipfile` does not detect missing members.
            if int.from_bytes(file.read(2), "little") != min(len(arrays), 0xFFFF):
                raise EOFError
            saved_type = str(arrays.pop("kind"))
            version = int(arrays.pop("format_version"))
            description = json.loads(str(arrays.pop("about")))
        except Exception:  # A corrupt zip file can raise almost any exception type.
            raise ValueError(f"{path} is not a saved {archive_type}, or it is corrupt.") from None
    if saved_type != archive_type:
        raise ValueError(f"{path} must contain a {archive_type}, got a {saved_type}.")
    if version > FORMAT_VERSIONS[archive_type]:
        raise ValueError(
            f"{path} has format version {version}, and the latest supported is {FORMAT_VERSIONS[archive_type]}. "
            "Upgrade gridworld-gym to read it."
        )
    return description, arrays


@cache
def get_package_versions() -> Mapping[str, str]:
    """Return the versions of Python and of the installed packages that affect results."""
    versions = {"python": platform.python_version()}
    for name in ("gridworld-gym", "gymnasium", "numpy", "scipy", "numba"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
