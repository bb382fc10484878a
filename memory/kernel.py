"""Compiling loops over objects with Numba, and caching them safely.

Numba stamps a cached function with its own file alone, so it would serve stale code after a callee or
a constant in another file changed. Here the cache folder is named after the kernel's file and every
project file that it imports.
"""

import fcntl
import hashlib
import re
from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
import platformdirs
from numba.core import caching
from numba.core.environment import Environment
from numba.core.runtime import rtsys

Record: TypeAlias = Any
"""From `new_record`. Python indexes it by field name; a kernel gets one pointer, and reads attributes."""

Function = TypeVar("Function", bound=Callable[..., Any])

_PROJECT = Path(__file__).resolve().parents[1]
_IMPORT = re.compile(rb"^from ((?:memory|executor)[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_USES_PUBLIC_API = re.compile(rb"^(?:from|import) heaplab\b", re.MULTILINE)


@cache
def _read(path: Path) -> tuple[bytes, frozenset[Path]]:
    """A source file's digest, and the project files that it imports."""
    source = path.read_bytes()
    imported: set[Path] = set()
    for module, names in _IMPORT.findall(source):
        stem = _PROJECT.joinpath(*module.decode().split("."))
        imported.add(stem.with_suffix(".py"))
        if stem.is_dir():
            imported.update(stem / f"{name}.py" for name in re.findall(r"\w+", names.decode()))
    if _USES_PUBLIC_API.search(source):
        imported.update(*(_PROJECT.joinpath(layer).rglob("*.py") for layer in ("memory", "executor")))
    return hashlib.sha256(source).digest(), frozenset(file for file in imported if file.is_file())


@cache
def _cache_folder(file: str) -> Path:
    sources, unread = set(), [Path(file)]
    while unread:
        if (path := unread.pop()) not in sources:
            sources.add(path)
            unread += _read(path)[1]
    digest = hashlib.sha256(b"".join(sorted(_read(path)[0] for path in sources))).hexdigest()
    return platformdirs.user_cache_path("heaplab") / "kernels" / f"{Path(file).stem}-{digest[:20]}"


class _Locator(caching.UserWideCacheLocator):  # type: ignore[misc]
    def get_cache_path(self) -> str:
        return str(_cache_folder(self._py_file))

    def get_source_stamp(self) -> str:
        return _cache_folder(self._py_file).name

    def ensure_cache_path(self) -> None:
        _cache_folder(self._py_file).mkdir(parents=True, exist_ok=True)


def _without_imports(environment: Any) -> Any:
    """Loading one of Numba's own would import its module, for globals that compiled code never reads."""
    if not environment.globals["__name__"].startswith("numba."):
        return environment
    stand_in = Environment(vars(numba))
    stand_in.consts[:], stand_in.env_name = environment.consts, environment.env_name
    return stand_in


class _CacheImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Loads machine code alone. Numba would also parse the bitcode, which only compiling a caller needs."""

    _locator_classes = (_Locator,)

    def reduce(self, compiled: Any) -> object:
        (name, kind, (machine_code, bitcode)), *rest, environments = super().reduce(compiled)
        module = compiled.library._get_module_for_linking()
        symbols = {
            each.name for each in (*module.functions, *module.global_variables) if not each.is_declaration
        }
        library = name, kind, (machine_code, llvm.parse_assembly("").as_bitcode())
        return (library, *rest, tuple(map(_without_imports, environments))), symbols, bitcode

    def rebuild(self, target_context: Any, saved: Any) -> object:
        payload, symbols, bitcode = saved
        target_context.codegen()._engine._defined_symbols |= symbols
        compiled = super().rebuild(target_context, payload)
        compiled.library._get_module_for_linking = cache(partial(llvm.parse_bitcode, bitcode))
        return compiled


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheImpl

    def _index_key(self, signature: object, codegen: object) -> object:
        """Compiled code imports its module by name, and one file may be imported under two."""
        return super()._index_key(signature, codegen), self._py_func.__module__

    def load_overload(self, signature: object, target_context: object) -> object:
        """Numba would first import all that its compiler needs, SciPy included, which takes 0.4 s."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def _compile(function: Function, **options: bool) -> Function:
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    dispatcher._cache = _Cache(function)
    compile_alone = dispatcher.compile

    def compile_in_turn(signature: object) -> object:
        """Of several processes that start on an empty cache, one compiles and the others load."""
        with (_cache_folder(function.__code__.co_filename) / f"{function.__name__}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return compile_alone(signature)

    dispatcher.compile = compile_in_turn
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
