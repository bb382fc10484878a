"""Compiling loops over objects with Numba, and the records that hold their state."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np

from memory.kernel_cache import keep_on_disk

Record: TypeAlias = Any
"""From `new_record`. Python indexes it by field name; a kernel gets one pointer, and reads attributes."""

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: bool) -> Function:
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    keep_on_disk(dispatcher)
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, or that other kernels call by address."""
    return _compile(function, nogil=True)


def brief_kernel(function: Function) -> Function:
    """A kernel of a few microseconds. It keeps the GIL, since waking another host thread costs more."""
    return _compile(function)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return _compile(function, no_cpython_wrapper=True)


def inline(function: Function) -> Function:
    """A helper on a fast path: it is always expanded where it is called."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True)


def address_of(function: Any, *example_arguments: object) -> int:
    """The entry point of a kernel of records and ints, so that callers need not link it: see `raw.call`."""
    return _entry_point(
        function, *(getattr(given, "_numba_type_", numba.int64) for given in example_arguments)
    )


@lru_cache(maxsize=256)
def _entry_point(function: Any, *signature: object) -> int:
    if signature not in function.overloads:
        function.compile(signature)
    compiled = function.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def record_type(integers: str, **others: Any) -> np.dtype[np.void]:
    """A record of the named 64-bit integers, followed by fields of other types."""
    return np.dtype([*((name, "i8") for name in integers.split()), *others.items()], align=True)


@cache
def _describe(dtype: np.dtype[np.void]) -> tuple[object, dict[str, int], dict[str, int]]:
    """Its Numba type, and which word each plain integer field and each plain float field is."""
    integers, floats = (
        {name: field[1] // 8 for name, field in (dtype.fields or {}).items() if field[0] == kind}
        for kind in (np.int64, np.float64)
    )
    return numba.from_dtype(dtype), integers, floats


class _Record:
    """Like a NumPy record, but five times quicker to pass: Numba finds its type and memory ready-made."""

    __slots__ = (
        "_arrays", "_doubles", "_floats", "_integers", "_numba_type_", "_value", "_words", "address", "data"
    )  # fmt: skip

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        storage = np.zeros(1, dtype)
        self.address: int = storage.ctypes.data
        self.data = storage.view(np.uint8).data
        self._numba_type_, self._integers, self._floats = _describe(dtype)
        self._words, self._doubles, self._value = self.data.cast("q"), self.data.cast("d"), storage[0]
        self._arrays: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name in self._integers:
            return self._words[self._integers[name]]
        if name in self._floats:
            return self._doubles[self._floats[name]]
        if name in self._arrays:
            return self._arrays[name]
        value = self._value[name]
        if isinstance(value, np.ndarray):
            self._arrays[name] = value
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        if type(value) is int and name in self._integers:
            self._words[self._integers[name]] = value
        elif name in self._floats:
            self._doubles[self._floats[name]] = value
        else:
            self._value[name] = value


def new_record(dtype: np.dtype[np.void], **values: object) -> Record:
    record = _Record(dtype)
    for name, value in values.items():
        record[name] = value
    return record


def record_address(record: Record) -> int:
    return int(record.address)
