"""Keeping compiled kernels on disk, safely.

Numba stamps a cached function with its own file alone, so it would serve stale code after a callee or
a constant in another file changed. Here the cache folder is named after the kernel's file and every
project file that it imports. This uses Numba's private classes, so pyproject.toml bounds its version.
"""

import fcntl
import hashlib
import re
import threading
from functools import cache, partial
from pathlib import Path
from types import CodeType
from typing import Any

import llvmlite.binding as llvm
import numba
import platformdirs
from numba.core import caching
from numba.core.environment import Environment
from numba.core.runtime import rtsys

_PROJECT = Path(__file__).resolve().parents[1]
_IMPORT = re.compile(rb"^from ((?:memory|executor)[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_USES_PUBLIC_API = re.compile(rb"^(?:from|import) heaplab\b", re.MULTILINE)
_being_compiled: set[tuple[int, CodeType]] = set()  # with the host thread that does so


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


def is_on_disk(dispatcher: Any) -> bool:
    function = dispatcher.py_func
    return any(_cache_folder(function.__code__.co_filename).glob(f"*.{function.__name__}-*.nbi"))


def keep_on_disk(dispatcher: Any) -> None:
    function, compile_alone = dispatcher.py_func, dispatcher.compile

    def compile_in_turn(signature: object) -> object:
        """Of several processes that start on an empty cache, one compiles and the others load."""
        turn = threading.get_ident(), function.__code__
        if turn in _being_compiled:  # kernels from one factory share a lock file, and one may call another
            return compile_alone(signature)
        with (_cache_folder(function.__code__.co_filename) / f"{function.__name__}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            _being_compiled.add(turn)
            try:
                return compile_alone(signature)
            finally:
                _being_compiled.remove(turn)

    dispatcher._cache, dispatcher.compile = _Cache(function), compile_in_turn
