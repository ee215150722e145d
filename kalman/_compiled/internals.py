"""All that uses numba beyond its documented interface. pyproject.toml caps numba's version because of this file.

Each use is here because it pays. docs/speed.md has the measurements.
"""

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba import types
from numba.core import caching, cgutils, compiler, config, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

compiler_lock = global_compiler_lock
_jit: Any = numba.jit  # Its type hints leave out what is used here.
_config: Any = config

_NEEDLESS_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.DeadBranchPrune,
    untyped_passes.InlineInlinables,
    untyped_passes.LiteralUnroll,
    typed_passes.NopythonRewrites,
    typed_passes.NoPythonSupportedFeatureValidation,
)


class _OptimisedOnce(JITCodeLibrary):
    """numba optimises code three times. The first two are for its reference counts, of which kernels have none."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class LeanCompiler(compiler.CompilerBase):
    """numba's compiler, less its passes for what kernels never have: closures, `with` and array expressions."""

    def define_pipelines(self) -> list[Any]:
        if self.state.library is None:
            self.state.library = _OptimisedOnce(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
            self.state.library.enable_object_caching()
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [step for step in pipeline.passes if step[0] not in _NEEDLESS_PASSES]
        return [pipeline]


class _Unfinished(_OptimisedOnce):
    """Code that is only ever linked into an entry. To optimise and assemble it alone would be wasted time."""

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


def compile_for_linking(function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Compile a function only as far as is needed to link it into another."""
    target, typing = cpu_target.target_context, cpu_target.typing_context
    flags = cpu_target.options.parse_as_flags(compiler.Flags(), options)
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    library = _Unfinished(target.codegen(), function.__name__)
    return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library, LeanCompiler)


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Turn off garbage collection, which finds little here, and NUMBA_DISABLE_JIT, which is for users' own code."""
    was_off, collects = _config.DISABLE_JIT, gc.isenabled()
    _config.DISABLE_JIT = False
    gc.disable()
    try:
        yield
    finally:
        _config.DISABLE_JIT = was_off
        if collects:
            gc.enable()


def compile_and_store(function: Callable[..., Any], signature: Any, options: dict[str, Any]) -> Any:
    """Return numba's result of compiling a function, and cache it if there is anywhere to write."""
    with _compiling():
        try:
            dispatcher = _jit(signature, cache=True, **options)(function)
        except (RuntimeError, OSError):
            dispatcher = _jit(signature, **options)(function)
    return next(iter(dispatcher.overloads.values()))


def _read_only(name: str) -> Any:
    """Return one of numba's ways to find a cache, less its demand to write there. Older versions keep them private."""
    locator = getattr(caching, name, None) or getattr(caching, "_" + name)
    return type(name, (locator,), {"ensure_cache_path": lambda self: None})


class _Installed(caching.FunctionCache):
    """The cache that an installation has, even if another user filled it."""

    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = [_read_only("UserProvidedCacheLocator"), _read_only("InTreeCacheLocator")]


def load(function: Callable[..., Any], signature: Any) -> Any:
    """Return what a cache has, or None. numba's own `load_overload` would first import all that it can compile."""
    for kind in (_Installed, caching.FunctionCache):
        try:
            cache = kind(function)
        except (RuntimeError, OSError):  # There is no such place.
            continue
        try:
            if (cached := cache._load_overload(signature, cpu_target.target_context)) is not None:
                return cached
        except Exception:  # A file was cut short, as by a full disk. Unpickling it can raise nearly anything.
            with contextlib.suppress(OSError):
                cache.flush()
    return None


def allow_arrays() -> None:
    """Start the runtime that makes arrays, which `load` leaves out."""
    rtsys.initialize(cpu_target.target_context)


def address_of(compiled: Any) -> int:
    """Return the address at which other compiled code calls a function."""
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def processor_has(feature: str) -> bool:
    """Say whether code is compiled for a processor with a feature, by LLVM's name. The cache goes by these too."""
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def compiled_hook(compiled: Any) -> int:
    """Return the hook for one compiled signature of a function of a struct."""
    return int(types.CompileResultWAP(compiled).__wrapper_address__())


def teach(function: Any, signature: Callable[[Any], Any], emit: Callable[..., Any]) -> None:
    """Tell numba the signature of a call to `function` with some types, and what code to make for it."""

    class Calls(AbstractTemplate):
        key = function

        def generic(self, args: Any, keywords: Any) -> Any:
            return None if keywords else signature(args)

    infer_global(function, types.Function(Calls))
    lower_builtin(function, types.VarArg(types.Any))(emit)


def call_linked(context: Any, builder: Any, compiled: Any, signature: Any, args: Any) -> Any:
    """Make the code that calls what `compile_for_linking` gave."""
    context.add_linking_libs([compiled.library])
    return context.call_internal(builder, compiled.fndesc, signature, args)


def call_address(context: Any, builder: Any, address: Any, signature: Any, args: Any) -> Any:
    """Make the code that calls what `address_of` gave, and passes on any exception."""
    prototype = context.call_conv.get_function_type(signature.return_type, signature.args)
    function = builder.inttoptr(address, prototype.as_pointer())
    status, result = context.call_conv.call_function(builder, function, signature.return_type, signature.args, args)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return result


def call_python(context: Any, builder: Any, function: Any) -> Any:
    """Call the Python function at that address, which returns an integer. An exception ends all the kernels above."""
    python = context.get_python_api(builder)
    lock = python.gil_ensure()
    result = python.call_function_objargs(builder.inttoptr(function, python.pyobj), [])
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
        python.gil_release(lock)
        context.call_conv.return_exc(builder)
    number = python.long_as_longlong(result)
    python.decref(result)
    python.gil_release(lock)
    return number
