"""How kernels are compiled and cached.

A `kernel` is compiled into whatever calls it. An `entry` is compiled by itself, on its first call from Python or from
another kernel, and is cached on disk. So a job compiles only the features that it uses, and each of them once.
"""

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..lazy import cached_property
from . import internals
from .abreast import any_abreast, give_up_if
from .cache import fingerprint, load_or_compile
from .references import numba_type

F = TypeVar("F", bound=Callable[..., Any])

# Fused multiply-adds are the only liberty taken with floating point: NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nopython": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_WORD = ir.IntType(64)


_UNTAUGHT: list[tuple[Any, Any, Any]] = []
"""Arguments for `internals.teach`. They wait until something must be compiled, which with a full cache is never."""


def _teach_all() -> None:
    while _UNTAUGHT:
        internals.teach(*_UNTAUGHT.pop())


def _linked(function: Callable[..., Any], **options: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return the signature of a call to a function that is compiled into its caller, and the code for that call."""

    @functools.cache
    def compiled(args: tuple[Any, ...]) -> Any:
        return internals.compile_for_linking(function, args, _OPTIONS | {"forceinline": False} | options)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return internals.call_linked(context, builder, compiled(signature.args), signature, args)

    return lambda args: compiled(tuple(map(types.unliteral, args))).signature, emit


def kernel(function: F, **options: Any) -> F:
    """Let other kernels call a function. It is compiled for the types that they pass, once for all constants."""
    _UNTAUGHT.append((function, *_linked(function, **options)))
    return function


def inline(function: F) -> F:
    """Compile a kernel that is too small, or too hot, to be worth a call."""
    return kernel(function, forceinline=True)


class SharedWords:
    """Integers that differ from process to process, such as addresses. Cached code finds them by their name."""

    def __init__(self, name: str, *values: int) -> None:
        self.name, self.words = name, (ctypes.c_int64 * len(values))(*values)
        binding.add_symbol(name, ctypes.addressof(self.words))

    def load(self, builder: Any, index: Any) -> Any:
        """Make the code that reads one."""
        table = builder.module.globals.get(self.name) or cgutils.add_global_variable(builder.module, _WORD, self.name)
        return builder.load(builder.gep(table, [index]))


def _give_up(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    give_up_if(context, builder, cgutils.true_bit)
    return context.get_constant_null(signature.return_type)


class Entry:
    """A function that is compiled on first use, for the types in its annotations.

    Kernels call it like any function. Python calls `entry.call`, with an array for a view and the address of a struct.
    """

    def __init__(self, function: Callable[..., Any], nogil: bool, is_shared: bool = False) -> None:
        self._function, self.__doc__ = function, function.__doc__
        self._options = _OPTIONS | {"nogil": nogil, "pipeline_class": internals.LeanCompiler, "no_cfunc_wrapper": True}
        declared = inspect.signature(function)
        arguments = [numba_type(parameter.annotation) for parameter in declared.parameters.values()]
        self._signature = numba_type(declared.return_annotation)(*arguments)
        self._on_first_call = self._link
        self._addresses = SharedWords(f"{function.__module__}.{function.__name__}", 0, id(self._on_first_call))
        function.__qualname__ += "_" + fingerprint(function.__module__.rpartition(".")[0])
        self._type_abreast, self._emit_abreast = (
            _linked(function) if is_shared else (lambda args: self._signature.return_type(*args), _give_up)
        )
        _UNTAUGHT.append((self, self._type, self._emit))

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError("Python calls an entry through its .call")

    @cached_property
    def _compiled(self) -> Any:
        return load_or_compile(self._function, self._signature, self._options, _teach_all)

    @cached_property
    def call(self) -> Callable[..., Any]:
        """The compiled function itself, with no dispatch on the types of its arguments."""
        return self._compiled.entry_point

    def prepare(self) -> None:
        """Compile it now, unless it is cached."""
        self._link()

    def _link(self) -> int:
        with internals.compiler_lock:
            self._addresses.words[0] = internals.address_of(self._compiled)
        return 0

    def _type(self, args: Any) -> Any:
        return self._type_abreast(args) if any_abreast(args) else self._signature

    def _emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if any_abreast(signature.args):
            return self._emit_abreast(context, builder, signature, args)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, self._addresses.load(builder, _WORD(0)))):
            internals.call_python(context, builder, self._addresses.load(builder, _WORD(1)))
        return internals.call_address(context, builder, self._addresses.load(builder, _WORD(0)), signature, args)


def entry(function: Callable[..., Any]) -> Entry:
    """Mark a function as an entry. When Python calls it, it releases the interpreter lock."""
    return Entry(function, nogil=True)


def quick_entry(function: Callable[..., Any]) -> Entry:
    """Mark an entry that keeps the lock: because it is soon over, or because it reads Python objects."""
    return Entry(function, nogil=False)


def shared_entry(function: Callable[..., Any]) -> Entry:
    """Mark a quick entry that series abreast may come to. For them it is a kernel."""
    return Entry(function, nogil=False, is_shared=True)


def cached_hook(function: Any, signature: Any, name: str, package: str) -> Any:
    """Compile a function that has no closure, or load it. Its name and a package's sources must fix its code."""
    function.__qualname__ = f"{name}_{fingerprint(package)}"
    internals.allow_arrays()
    return load_or_compile(function, signature, {"no_cpython_wrapper": True}, _teach_all)


def python_hook(function: Callable[[], int]) -> int:
    """Return the hook for a Python function, which the caller must keep alive."""
    return -id(function)


@intrinsic
def _call(typing: Any, hook: Any, struct: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (hook, struct), status = args, cgutils.alloca_once(builder, _WORD)
        with builder.if_else(builder.icmp_signed("<", hook, _WORD(0))) as (in_python, compiled):
            with in_python:
                builder.store(internals.call_python(context, builder, builder.neg(hook)), status)
            with compiled:
                prototype = ir.FunctionType(_WORD, [struct.type])
                builder.store(builder.call(builder.inttoptr(hook, prototype.as_pointer()), [struct]), status)
        return builder.load(status)

    return types.int64(types.int64, struct), emit


call = cast(Callable[[int, Any], int], _call)
"""`call(hook, struct)` runs a user's code, which works on that struct, and returns its status."""
