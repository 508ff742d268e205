"""SIMD vectors of eight float32 lanes, for kernels whose loops are too short for the compiler to vectorise.

These are single instructions, which LLVM maps to whatever vector unit there is. They work only inside a kernel, take
C-contiguous float32 matrices, and check no bounds. After changing one, delete the cached kernels.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FLAGS = ("reassoc", "contract")


class Lanes(types.Type):
    """Numba's type for a SIMD vector. Two such vectors support +, - and *."""


_instruction: Any = intrinsic  # untyped, since Numba's annotations would have callers pass the typing context
_lanes = Lanes("lanes")
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def padded(width: int) -> int:
    """A width rounded up to a whole number of SIMD vectors."""
    return (width + LANES - 1) // LANES * LANES


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    return cgutils.get_item_pointer(context, builder, signature.args[0], matrix, arguments[1:3])


def _is_matrix(kind: Any) -> bool:
    return (kind.dtype, kind.ndim, kind.layout) == (types.float32, 2, "C")


@_instruction
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + 8]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), _VECTOR.as_pointer())
        return builder.load(address, align=4, typ=_VECTOR)

    return (_lanes(matrix, types.intp, types.intp), emit) if _is_matrix(matrix) else None


@_instruction
def store(typing: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """`matrix[row, column : column + 8] = value`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), _VECTOR.as_pointer())
        builder.store(arguments[3], address, align=4)

    return (types.void(matrix, types.intp, types.intp, _lanes), emit) if _is_matrix(matrix) else None


@_instruction
def repeat(typing: Any, number: Any) -> Any:
    """Broadcast one number to every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float32), emit


@_instruction
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(reduce, [ir.FloatType()(-0.0), arguments[0]], fastmath=_FLAGS)

    return types.float32(_lanes), emit


@_instruction
def sqrt(typing: Any, value: Any) -> Any:
    """The square root of each lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32"), arguments)

    return _lanes(_lanes), emit


def _define_operator(operation: Any, name: str) -> None:
    type_callable(operation)(lambda typing: lambda left, right: _lanes if left == right == _lanes else None)
    lower_builtin(operation, Lanes, Lanes)(
        lambda context, builder, signature, arguments: getattr(builder, name)(*arguments, flags=_FLAGS)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
