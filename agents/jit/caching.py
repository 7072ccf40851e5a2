"""A fault-tolerant numba disk cache: if it is corrupt or not writable, recompile and warn once."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from numba.core.caching import FunctionCache

_has_warned = False


def _warn_cache_error(error: Exception) -> None:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        warnings.warn(
            f"numba's cache cannot be used ({type(error).__name__}: {error}), so the code is recompiled. "
            "If this persists, set NUMBA_CACHE_DIR to a writable directory.",
            stacklevel=2,
        )


class _FaultTolerantCache(FunctionCache):
    def load_overload(self, signature: object, target_context: object) -> object:
        try:
            return super().load_overload(signature, target_context)
        except Exception as error:  # Unpickling a corrupt file can raise any exception.
            _warn_cache_error(error)
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: object, compile_result: object) -> None:
        try:
            super().save_overload(signature, compile_result)
        except OSError as error:
            _warn_cache_error(error)


@cache
def get_cached_dispatcher(function: Callable[..., object]) -> Any:
    """Return the equivalent of ``numba.njit(function, nogil=True, cache=True)``, with a fault-tolerant cache."""
    dispatcher = numba.njit(function, nogil=True)
    try:
        dispatcher._cache = _FaultTolerantCache(function)
    except RuntimeError as error:  # Neither the package directory nor the home directory is writable.
        _warn_cache_error(error)
    return dispatcher


def compile_for_arguments(function: Callable[..., object], example_args: tuple[object, ...]) -> Any:
    get_cached_dispatcher(function).compile(tuple(map(numba.typeof, example_args)))
    return get_cached_dispatcher(function)
