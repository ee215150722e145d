"""Running a kernel on `LANES` series at once, from its own source.

The series are *abreast*: each element of a view is a set of lanes, with a number for each series, so number `w` of
element `j` lies at `j * LANES + w`. Arithmetic on elements works lane by lane. The series must all take the same
branch. Where they would not, or where they come to an entry that is not shared, the kernel *gives up* by raising
`Diverged`, and the caller runs them one at a time.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .lanes import LANES, Lanes, call_llvm, lane_by_lane, repeated
from .views import View

ELEMENT = Lanes(LANES, is_abreast=True)


class Diverged(Exception):
    """Series that were abreast must be run one at a time."""


class _Verdicts(types.Type):
    """The type of a comparison, which has an answer for each series."""

    def unify(self, typing: Any, other: Any) -> Any:
        """numba takes a variable that starts as a float to be one, until it has seen the rest of the loop."""
        return self if other == types.boolean else None


@register_model(_Verdicts)
class _VerdictsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, verdicts: _Verdicts) -> None:
        super().__init__(manager, verdicts, ir.IntType(LANES))


def as_abreast(kind: Any) -> Any:
    """Return the type of the same memory, read as series abreast. Integers and single floats serve them all."""
    if isinstance(kind, View):
        return View(kind.ndim, ELEMENT) if kind.element == types.float64 else kind
    return type(kind)(kind.struct, is_abreast=True) if hasattr(kind, "struct") else kind


def any_abreast(kinds: Any) -> bool:
    """Say whether some of a call's types are of series abreast."""
    return any(getattr(kind, "is_abreast", False) for kind in kinds)


def give_up_if(context: Any, builder: Any, condition: Any) -> None:
    """Make the code that gives up."""
    with cgutils.if_unlikely(builder, condition):
        context.call_conv.return_user_exc(builder, Diverged)


def _comparison(operation: Any, symbol: str) -> None:
    compare = ir.IRBuilder.fcmp_unordered if symbol == "!=" else ir.IRBuilder.fcmp_ordered

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.bitcast(compare(builder, symbol, a, b), ir.IntType(LANES))

    lane_by_lane(operation, emit, _Verdicts("Verdicts"))


def _function(function: Any, argument: type, emit: Callable[..., Any], result: Any = None) -> None:
    type_callable(function)(lambda context: lambda x: (result or x) if isinstance(x, argument) else None)
    lower_builtin(function, argument)(lambda context, builder, signature, args: emit(context, builder, args[0]))


def _of_llvm(name: str) -> Callable[..., Any]:
    return lambda builder, *args: call_llvm(builder, f"llvm.{name}.v{LANES}f64", args[0].type, list(args))


def _whole(context: Any, builder: Any, element: Any) -> Any:
    """It is the first series' own, which for a shape is that of them all."""
    return builder.fptosi(builder.extract_element(element, cgutils.int32_t(0)), ir.IntType(64))


def _agreed(context: Any, builder: Any, verdicts: Any) -> Any:
    some, every = cgutils.is_not_null(builder, verdicts), cgutils.is_null(builder, builder.not_(verdicts))
    give_up_if(context, builder, builder.xor(some, every))
    return some


for _operation, _symbol in {operator.lt: "<", operator.gt: ">", operator.eq: "==", operator.ne: "!="}.items():
    _comparison(_operation, _symbol)
for _operation, _name in {math.sqrt: "sqrt", math.log: "log", abs: "fabs"}.items():  # type: ignore[assignment]
    _function(_operation, Lanes, lambda context, builder, x, name=_name: _of_llvm(name)(builder, x))
lane_by_lane(math.copysign, _of_llvm("copysign"))
_function(int, Lanes, _whole, types.int64)
_function(bool, _Verdicts, _agreed, types.boolean)


@intrinsic
def _abreast(typing: Any, thing: Any) -> Any:
    return as_abreast(thing)(thing), lambda context, builder, signature, args: args[0]


@intrinsic
def _is_abreast(typing: Any, view: Any) -> Any:
    return types.boolean(view), lambda context, builder, signature, args: cgutils.bool_t(view.is_abreast)


@intrinsic
def _somewhere(typing: Any, verdicts: Any) -> Any:
    return types.boolean(verdicts), lambda context, builder, signature, args: cgutils.is_not_null(builder, args[0])


@intrinsic
def _where(typing: Any, verdicts: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not isinstance(verdicts, _Verdicts):
            return builder.select(*args)
        mask = builder.bitcast(args[0], ir.VectorType(ir.IntType(1), LANES))
        return builder.select(mask, repeated(builder, args[1], LANES), repeated(builder, args[2], LANES))

    return (ELEMENT if isinstance(verdicts, _Verdicts) else a)(verdicts, a, b), emit


@intrinsic
def _require(typing: Any, condition: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        give_up_if(context, builder, builder.not_(args[0]))

    return types.none(types.boolean), emit


abreast = cast(Callable[[Any], Any], _abreast)
"""A view, or a struct with all that it points to, read as series abreast."""
is_abreast = cast(Callable[[Any], bool], _is_abreast)
"""Whether a view is read so. The compiler knows, so it costs nothing to ask."""
somewhere = cast(Callable[[bool], bool], _somewhere)
"""Whether a comparison holds for any of the series, which then need not agree."""
where = cast(Callable[[bool, Any, Any], Any], _where)
"""`where(comparison, a, b)` is a in the series for which it holds, and b in the others."""
require = cast(Callable[[bool], None], _require)
"""Give up unless a condition holds."""
