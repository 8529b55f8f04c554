"""A vector type for Numba, and the means to write its operations as LLVM instructions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

BIT, INT, LONG = ir.IntType(1), ir.IntType(32), ir.IntType(64)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(
            manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        )


class Site(NamedTuple):
    """One use of an operation, where its instructions are being written."""

    context: Any
    build: Any
    kinds: Sequence[Any]
    result: Any

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.build.call(cgutils.get_or_insert_function(self.build.module, kind, name), arguments)

    def shuffle(self, a: Any, lanes: Sequence[int], b: Any = None) -> Any:
        return self.build.shuffle_vector(a, b or a, ir.VectorType(INT, len(lanes))(list(lanes)))

    def splat(self, value: Any, lanes: int) -> Any:
        return self.shuffle(
            self.build.insert_element(ir.VectorType(value.type, 1)(None), value, INT(0)), [0] * lanes
        )

    def like_first(self, value: Any, position: int) -> Any:
        """The argument at ``position``, made a vector like the first vector among the arguments."""
        kind, like = self.kinds[position], next(kind for kind in self.kinds if _holds_numbers(kind))
        if isinstance(kind, Vector):
            return value
        return self.splat(self.context.cast(self.build, value, kind, like.dtype), like.lanes)

    def address(self, array: Any, at: Any, count: Any) -> Any:
        """Where ``count`` elements start. The array and the offset are the first two arguments."""
        assert self.kinds[0].layout == "C"
        build, view = self.build, self.context.make_array(self.kinds[0])(self.context, self.build, array)
        at = self.context.cast(build, at, self.kinds[1], types.int64)
        if numba.config.BOUNDSCHECK:
            for edge in (at, build.add(at, count)):
                cgutils.do_boundscheck(self.context, build, edge, build.add(view.nitems, LONG(1)))
        return build.gep(view.data, [at])

    def some(self, array: Any, at: Any, count: Any, lanes: int) -> tuple[Any, Any]:
        """The address and the mask of up to ``count`` elements."""
        count = self.build.select(self.build.icmp_signed("<", count, LONG(lanes)), count, LONG(lanes))
        numbers, counts = (
            ir.VectorType(INT, lanes)(list(range(lanes))),
            self.splat(self.build.trunc(count, INT), lanes),
        )
        return self.build.bitcast(self.address(array, at, count), cgutils.voidptr_t), self.compare(
            "<", numbers, counts
        )

    def gather(self, array: Any, at: Any, span: Any, offset: Callable[[int], Any]) -> Any:
        """The result, from the elements at each lane's offset. The offsets are under ``span``."""
        first, values = self.address(array, at, span), self.context.get_value_type(self.result)(None)
        for lane in range(self.result.lanes):
            values = self.build.insert_element(
                values, self.build.load(self.build.gep(first, [offset(lane)])), INT(lane)
            )
        return values

    def write(self, address: Any, value: Any) -> None:
        self.build.store(value, self.build.bitcast(address, value.type.as_pointer()), align=1)

    def compare(self, symbol: str, a: Any, b: Any) -> Any:
        return (self.build.icmp_signed if is_whole(a) else self.build.fcmp_ordered)(symbol, a, b)

    def pick(self, symbol: str, a: Any, b: Any) -> Any:
        return self.build.select(self.compare(symbol, a, b), a, b)

    def fuse(self, name: str, a: Any, b: Any) -> Any:
        if is_whole(a):
            return getattr(self.build, name)(a, b)
        return getattr(self.build, "f" + name)(a, b, flags=["contract"])


def _holds_numbers(kind: Any) -> bool:
    return isinstance(kind, Vector) and kind.dtype != types.boolean


def is_whole(vector: Any) -> bool:
    return isinstance(vector.type.element, ir.IntType)


def suffix(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def operation(
    result: Callable[..., Any], symbol: Any = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make ``emit(site, *values)`` callable in kernels. ``result`` maps argument types to its type."""

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        class Typing(AbstractTemplate):  # type: ignore[misc]
            key, prefer_literal = symbol or emit, True

            def generic(self, kinds: Sequence[Any], keywords: Any) -> Any:
                return result(*kinds)(*kinds) if symbol is None or isinstance(kinds[0], Vector) else None

        def lower(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
            if any(isinstance(kind, Vector) for kind in (*signature.args, signature.return_type)):
                # Loops over vectors are short. Unrolled, they would take longer to compile and to run.
                builder.function.attributes.add("optsize")
            site = Site(context, builder, signature.args, signature.return_type)
            return emit(site, *values) or context.get_dummy_value()

        infer_global(Typing.key, types.Function(Typing))
        lower_builtin(Typing.key, Vector if symbol else types.Any, types.VarArg(types.Any))(lower)
        return emit

    return register
