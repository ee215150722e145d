"""How kernels are compiled and cached.

A `kernel` is called by other compiled code. An `entry` is called from Python, or through its address as a *hook*, and
is cached on disk with all that it calls. Features that a job does not use are hooks, so it never compiles them.
"""

import ctypes
import functools
import hashlib
import inspect
from collections.abc import Callable
from importlib import resources
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin

from .structs import numba_type

F = TypeVar("F", bound=Callable[..., Any])

# Fused multiply-adds are the only liberty taken with floating point: NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nopython": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}

Hook = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
"""The C type of every hook: it takes the address of a struct and returns a status."""


class _Unfinished(JITCodeLibrary):
    """Code that is only ever linked into an entry. Optimising and assembling it alone would triple the compile time."""

    def add_ir_module(self, ir_module: Any) -> None:
        for function in ir_module.functions:
            # Rare paths must not take registers from the loops that call them.
            if function.blocks and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(ir_module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def kernel(function: F, **options: Any) -> F:
    """Let other kernels call a function. It is compiled for the types that they pass, once for all constants."""

    @functools.cache
    def compiled(args: tuple[Any, ...]) -> Any:
        target = cpu_target.target_context
        flags = cpu_target.options.parse_as_flags(compiler.Flags(), _OPTIONS | {"forceinline": False} | options)
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        library = _Unfinished(target.codegen(), function.__name__)
        return compiler.compile_extra(cpu_target.typing_context, target, function, args, None, flags, {}, library)

    class Calls(AbstractTemplate):
        key = function

        def generic(self, args: Any, keywords: Any) -> Any:
            return None if keywords else compiled(tuple(map(types.unliteral, args))).signature

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = compiled(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, args)

    infer_global(function, types.Function(Calls))
    lower_builtin(function, types.VarArg(types.Any))(emit)
    return function


def inline(function: F) -> F:
    """Compile a kernel that is too small, or too hot, to be worth a call."""
    return kernel(function, forceinline=True)


@functools.cache
def _fingerprint(package: str) -> str:
    """Hash the sources that a package's kernels may call: its own, and the core's."""
    files = [
        file for name in sorted({package, __package__, "kalman.kernels"}) for file in resources.files(name).iterdir()
    ]
    sources = sorted(file.read_bytes() for file in files if file.name.endswith(".py"))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


class Entry:
    """A function that is compiled on first use, for the types in its annotations. Structs are passed by address."""

    def __init__(self, function: Callable[..., Any], nogil: bool = True) -> None:
        self._function = function
        self._options: dict[str, Any] = _OPTIONS | {"nogil": nogil}
        self.__doc__ = function.__doc__
        # numba notices edits to a function's own file only. With a hash of every kernel in its name, a cached
        # function can never hold the old body of one that it calls.
        function.__qualname__ += "_" + _fingerprint(function.__module__.rpartition(".")[0])

    @functools.cached_property
    @global_compiler_lock
    def _compiled(self) -> Any:
        signature = tuple(numba_type(p.annotation) for p in inspect.signature(self._function).parameters.values())
        try:
            dispatcher = numba.jit(cache=True, **self._options)(self._function)
            # `compile` would first import all that numba can compile, which takes longer than the rest of a script.
            if (cached := dispatcher._cache._load_overload(signature, dispatcher.targetctx)) is not None:
                return cached
            dispatcher.compile(signature)
        except (RuntimeError, OSError):  # Nowhere to write a cache.
            dispatcher = numba.jit(**self._options)(self._function)
            dispatcher.compile(signature)
        return dispatcher.overloads[signature]

    @functools.cached_property
    def call(self) -> Callable[..., Any]:
        """The compiled function itself, with no dispatch on the types of its arguments."""
        return self._compiled.entry_point

    @functools.cached_property
    def address(self) -> int:
        """The function as a hook."""
        return hook_address(self._compiled)


def entry(function: Callable[..., Any]) -> Entry:
    """Mark a function as callable from Python. It releases the interpreter lock."""
    return Entry(function)


def quick_entry(function: Callable[..., Any]) -> Entry:
    """Mark an entry that is over too soon for releasing the lock to pay."""
    return Entry(function, nogil=False)


def hook_address(compiled: Any) -> int:
    """Return the address of the C wrapper of one compiled signature."""
    return int(types.CompileResultWAP(compiled).__wrapper_address__())


@intrinsic
def _call(typing: Any, hook: Any, struct: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        prototype = ir.FunctionType(ir.IntType(64), [args[1].type])
        return builder.call(builder.inttoptr(args[0], prototype.as_pointer()), [args[1]])

    return types.int64(types.int64, struct), emit


call = cast(Callable[[int, Any], int], _call)
"""`call(hook, struct)` runs a hook from compiled code and returns its status."""
