"""The kernel decorators for users' files, whose cache also notices what a kernel takes from elsewhere.

Numba compiles the values of globals and the bodies of callees into a kernel. A user's may come from another
module, a file or the environment, and a notebook may load an edited file under its old path.
"""

import hashlib
import secrets
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import numpy as np
from numba.core.bytecode import FunctionIdentity

from memory import kernel as built_in
from memory.kernel import Function

_PROJECT = Path(__file__).resolve().parents[1]
_ALREADY_TRACKED = (
    *(f"{_PROJECT / layer}/" for layer in ("memory", "executor")),  # by the name of the cache's folder
    sysconfig.get_path("stdlib"),
    *(str(Path(module.__file__ or "").parent) for module in (np, built_in.numba)),  # type: ignore[attr-defined]
)

# Numba tells symbols of one name apart by counting from 1 in each process. Kernels from one factory that two
# processes had cached would share a symbol, and the one loaded first would be called for both.
FunctionIdentity._unique_ids = iter(lambda: secrets.randbits(63), None)


def _names(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return [*code.co_names, *inner]


def _describe(value: Any, names: list[str], seen: set[object]) -> Iterator[bytes]:
    """`names` are those that the referring function uses, and so all that it can take from a module."""
    value = getattr(value, "py_func", value)
    if isinstance(value, FunctionType):
        if value not in seen and not value.__code__.co_filename.startswith(_ALREADY_TRACKED):
            seen.add(value)
            names = _names(value.__code__)
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            used = [value.__globals__.get(name) for name in names]
            yield from _describe(
                (value.__module__, value.__code__, value.__defaults__, *cells, *used), names, seen
            )
    elif isinstance(value, CodeType):
        yield value.co_code
        yield from _describe((value.co_names, value.co_consts), names, seen)
    elif isinstance(value, ModuleType):
        if (value, *names) not in seen:
            seen.add((value, *names))
            yield from _describe(tuple(map(vars(value).get, names)), names, seen)
    elif isinstance(value, tuple):
        for each in value:
            yield from _describe(each, names, seen)
    elif isinstance(value, np.ndarray):
        yield from (repr((value.dtype, value.shape)).encode(), value.tobytes())
    elif not callable(value):
        yield repr(value).encode()


def _watching_inputs(compile_with: Callable[[Function], Function], function: Function) -> Function:
    dispatcher: Any = compile_with(function)
    cache = dispatcher._cache
    plain_key = cache._index_key

    def key(signature: object, codegen: object) -> object:
        inputs = hashlib.sha256(b"\0".join(_describe(function, [], set())))
        return plain_key(signature, codegen), inputs.hexdigest()

    cache._index_key = key
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile a function with Numba. Python, a step or another kernel may call it."""
    return _watching_inputs(built_in.kernel, function)


def inline(function: Function) -> Function:
    """Compile a small function that only kernels call, into each of them."""
    return _watching_inputs(built_in.inline, function)
