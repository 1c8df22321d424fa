"""`lanes` in compiled code: Numba types for LANES real or complex numbers in one vector register.

Arithmetic on them reads like arithmetic on scalars, and mixes with scalars. Numba's own vectoriser can't take the
solver's loops, which run along the layers, where each step needs the one before.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, make_attribute_wrapper, models, register_model, type_callable

from spectral_core.limit import lanes
from spectral_core.limit.lanes import LANES

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FLAGS = ("contract", "nsz")


class LanesType(types.Type):
    pass


class RealLanes(LanesType):
    pass


class ComplexLanes(LanesType):
    pass


_REAL, _COMPLEX = RealLanes("real_lanes"), ComplexLanes("complex_lanes")
register_model(RealLanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
register_model(ComplexLanes)(
    lambda manager, kind: models.StructModel(manager, kind, [("real", _REAL), ("imag", _REAL)])
)
make_attribute_wrapper(ComplexLanes, "real", "real")
make_attribute_wrapper(ComplexLanes, "imag", "imag")


def _parts(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    """The vector of a real value, or the two of a complex one. A scalar fills every lane."""
    if kind == _REAL:
        return [value]
    if kind == _COMPLEX:
        return list(cgutils.unpack_tuple(builder, value, 2))
    if isinstance(kind, types.Complex):
        scalars = cgutils.unpack_tuple(builder, value, 2)
    else:
        scalars = [context.cast(builder, value, kind, types.float64)]
    first = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
    inserted = [builder.insert_element(_VECTOR(None), scalar, ir.IntType(32)(0)) for scalar in scalars]
    return [builder.shuffle_vector(vector, vector, first) for vector in inserted]


def _join(builder: Any, parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else cgutils.make_anonymous_struct(builder, parts)


def _define(function: Any, arity: int, emit: Callable[..., list[Any]], results: Any = (_REAL, _COMPLEX)) -> None:
    """Extend `function` to lanes. `emit` maps the arguments' parts to the result's.

    `results` are its type for real arguments, and for complex ones.
    """

    def result_type(*kinds: Any) -> Any:
        if not any(isinstance(kind, LanesType) for kind in kinds):
            return None
        return results[any(isinstance(kind, ComplexLanes | types.Complex) for kind in kinds)]

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [_parts(context, builder, *pair) for pair in zip(signature.args, values, strict=True)]
        return _join(builder, emit(builder, *arguments))

    # Numba reads the typer's signature, so each arity is spelled out.
    typers: list[Any] = [lambda a: result_type(a), lambda a, b: result_type(a, b), lambda a, b, c: result_type(a, b, c)]
    type_callable(function)(lambda context: typers[arity - 1])
    for pattern in {(LanesType,) * arity, (LanesType, types.Number)[:arity], (types.Number, LanesType)[-arity:]}:
        lower_builtin(function, *pattern)(lower)


def _add(builder: Any, a: list[Any], b: list[Any]) -> list[Any]:
    return [builder.fadd(x, y, flags=_FLAGS) for x, y in zip(a, b, strict=False)] + a[len(b) :] + b[len(a) :]


def _negate(builder: Any, a: list[Any]) -> list[Any]:
    return [builder.fneg(x, flags=_FLAGS) for x in a]


def _subtract(builder: Any, a: list[Any], b: list[Any]) -> list[Any]:
    return _add(builder, a, _negate(builder, b))


def _multiply(builder: Any, a: list[Any], b: list[Any]) -> list[Any]:
    products = [builder.fmul(x, y, flags=_FLAGS) for x in a for y in b]
    if len(products) < 4:
        return products
    return _add(builder, products[:2], [*_negate(builder, products[3:]), products[2]])


def _llvm_function(name: str) -> Callable[..., list[Any]]:
    def emit(builder: Any, a: list[Any]) -> list[Any]:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return [builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64"), a)]

    return emit


def _select(builder: Any, x: list[Any], y: list[Any], a: list[Any], b: list[Any]) -> list[Any]:
    """a where x > y, and b elsewhere."""
    return [builder.select(builder.fcmp_ordered(">", *x, *y), *pair) for pair in zip(a, b, strict=True)]


def _across_lanes(emit: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    def reduce(builder: Any, a: list[Any]) -> list[Any]:
        each = [[builder.extract_element(part, ir.IntType(32)(lane)) for part in a] for lane in range(LANES)]
        return functools.reduce(functools.partial(emit, builder), each)

    return reduce


def _larger(builder: Any, a: list[Any], b: list[Any]) -> list[Any]:
    return _select(builder, a, b, a, b)


for _plain, _in_place, _emit in [
    (operator.add, operator.iadd, _add),
    (operator.sub, operator.isub, _subtract),
    (operator.mul, operator.imul, _multiply),
]:
    _define(_plain, 2, _emit)
    _define(_in_place, 2, _emit)
_define(operator.truediv, 2, lambda builder, a, b: [builder.fdiv(x, *b) for x in a])  # By a real number.
_define(operator.neg, 1, _negate)
_define(abs, 1, _llvm_function("fabs"))  # Of real numbers, as are the next five.
_define(lanes.logarithm, 1, _llvm_function("log"))
_define(lanes.larger, 2, _larger)
_define(lanes.smaller, 2, lambda builder, a, b: _select(builder, b, a, a, b))
_define(lanes.greatest, 1, _across_lanes(_larger), [types.float64])
_define(lanes.pair, 2, lambda builder, a, b: a + b, [_COMPLEX])
_define(lanes.total, 1, _across_lanes(_add), [types.float64, types.complex128])
_define(lanes.where, 3, lambda builder, condition, a, b: _select(builder, condition, [_VECTOR(None)], a, b))

type_callable(lanes.pair)(lambda context: lambda a, b: types.complex128 if a == b == types.float64 else None)
lower_builtin(lanes.pair, types.float64, types.float64)(lambda context, builder, _, values: _join(builder, values))
type_callable(lanes.zeros)(lambda context: lambda: _COMPLEX)
lower_builtin(lanes.zeros)(lambda context, builder, signature, values: _join(builder, [_VECTOR(None)] * 2))
type_callable(lanes.load)(lambda context: lambda table, row, column: _COMPLEX)
type_callable(lanes.store)(lambda context: lambda table, row, column, value: types.none)


def _addresses(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Of the real and imaginary vectors of table[row, column], in a C-ordered array (row, column, 2, LANES)."""
    table = context.make_array(signature.args[0])(context, builder, values[0])
    row, column = (context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2))
    start = builder.gep(
        table.data, [builder.mul(row, builder.udiv(builder.extract_value(table.strides, 0), row.type(8)))]
    )
    first = builder.gep(builder.bitcast(start, _VECTOR.as_pointer()), [builder.add(column, column)])
    return [first, builder.gep(first, [row.type(1)])]


@lower_builtin(lanes.load, types.Array, types.Integer, types.Integer)  # type: ignore[untyped-decorator]
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _join(builder, [builder.load(part, align=8) for part in _addresses(context, builder, signature, values)])


@lower_builtin(lanes.store, types.Array, types.Integer, types.Integer, LanesType)  # type: ignore[untyped-decorator]
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    parts = [*_parts(context, builder, signature.args[3], values[3]), _VECTOR(None)]
    for part, address in zip(parts, _addresses(context, builder, signature, values), strict=False):
        builder.store(part, address, align=8)
    return context.get_dummy_value()
