"""SIMD vectors for Numba. LLVM ends here, so that the kernels above read as Python.

A vector has any number of lanes, and LLVM spreads it over the registers that the CPU has. Arithmetic
and comparisons work lane by lane, and a scalar on the right stands for itself in every lane. Memory is
addressed by flat offsets into contiguous arrays, which are checked under NUMBA_BOUNDSCHECK.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .compiler import AVX2, AVX512, VNNI
from .llvm import BIT, INT, LONG, Site, Vector, is_whole, operation, suffix

LANES = 16 if AVX512 else 8
"""How many 32-bit values fill a register."""
DOUBLES = LANES // 2


def _first(kind: Any, *others: Any) -> Any:
    return kind


def _nothing(*kinds: Any) -> Any:
    return types.none


def _loaded(array: Any, at: Any, lanes: Any, *others: Any) -> Vector:
    return Vector(array.dtype, lanes.literal_value)


def _lane_by_lane(symbols: Sequence[Any], emit: Callable[..., Any], name: str, result: Any = _first) -> None:
    for symbol in symbols:
        operation(result, symbol)(lambda site, a, b: emit(site, name, a, site.like_first(b, 1)))


for _name in ("add", "sub", "mul"):
    _lane_by_lane([getattr(operator, _name), getattr(operator, "i" + _name)], Site.fuse, _name)
for _symbol, _name in (
    (operator.and_, "and_"),
    (operator.or_, "or_"),
    (operator.lshift, "shl"),
    (operator.rshift, "ashr"),
):
    _lane_by_lane([_symbol], lambda site, name, a, b: getattr(site.build, name)(a, b), _name)
for _symbol, _name in ((operator.lt, "<"), (operator.le, "<="), (operator.gt, ">"), (operator.ge, ">=")):
    _lane_by_lane([_symbol], Site.compare, _name, lambda a, b: Vector(types.boolean, a.lanes))


@operation(_first)
def minimum(site: Site, a: Any, b: Any) -> Any:
    return site.pick("<", a, site.like_first(b, 1))


@operation(_first)
def maximum(site: Site, a: Any, b: Any) -> Any:
    return site.pick(">", a, site.like_first(b, 1))


def _unary(name: str) -> Callable[..., Any]:
    return operation(_first)(lambda site, a: site.call(f"llvm.{name}.{suffix(a.type)}", a.type, a))


absolute, square_root, rounded = map(_unary, ("fabs", "sqrt", "rint"))


@operation(lambda mask, a, b: a)
def where(site: Site, mask: Any, a: Any, b: Any) -> Any:
    return site.build.select(mask, a, site.like_first(b, 2))


@operation(lambda mask: types.int64)
def bits(site: Site, mask: Any) -> Any:
    """A comparison's lanes as the bits of an integer."""
    packed = site.build.bitcast(mask, ir.IntType(mask.type.count))
    return packed if mask.type.count == 64 else site.build.zext(packed, LONG)


@operation(lambda value: types.int64)
def count_bits(site: Site, value: Any) -> Any:
    return site.build.ctpop(value)


@operation(lambda value: types.int64)
def lowest_bit(site: Site, value: Any) -> Any:
    return site.build.cttz(value, BIT(0))


@operation(lambda value: types.int64)
def bit_length(site: Site, value: Any) -> Any:
    return site.build.sub(LONG(64), site.build.ctlz(value, BIT(0)))


@operation(lambda value, lanes: Vector(types.unliteral(value), lanes.literal_value))
def splat(site: Site, value: Any, lanes: Any) -> Any:
    return site.splat(value, site.result.lanes)


@operation(lambda array, lanes: Vector(array.dtype, lanes.literal_value))
def zeros(site: Site, array: Any, lanes: Any) -> Any:
    """Of the array's type."""
    return site.context.get_value_type(site.result)(None)


@operation(lambda lanes: Vector(types.int32, lanes.literal_value))
def lane_numbers(site: Site, lanes: Any) -> Any:
    return ir.VectorType(INT, site.result.lanes)(list(range(site.result.lanes)))


@operation(lambda a, dtype: Vector(dtype.dtype, a.lanes))
def convert(site: Site, a: Any, dtype: Any) -> Any:
    old, new, kind = site.kinds[0].dtype, site.result.dtype, site.context.get_value_type(site.result)
    if old == new:
        return a
    if is_whole(a) != isinstance(new, types.Integer):
        return (site.build.sitofp if is_whole(a) else site.build.fptosi)(a, kind)
    narrow, widen = ("trunc", "sext") if is_whole(a) else ("fptrunc", "fpext")
    return getattr(site.build, narrow if new.bitwidth < old.bitwidth else widen)(a, kind)


@operation(lambda a, dtype: Vector(dtype.dtype, a.lanes * a.dtype.bitwidth // dtype.dtype.bitwidth))
def reinterpret(site: Site, a: Any, dtype: Any) -> Any:
    return site.build.bitcast(a, site.context.get_value_type(site.result))


@operation(lambda array, at: array.dtype)
def item(site: Site, array: Any, at: Any) -> Any:
    """One element, without the test for a negative index that Numba's own indexing makes."""
    return site.build.load(site.address(array, at, LONG(1)))


@operation(_nothing)
def put(site: Site, array: Any, at: Any, value: Any) -> None:
    value = site.context.cast(site.build, value, site.kinds[2], site.kinds[0].dtype)
    site.write(site.address(array, at, LONG(1)), value)


@operation(_nothing)
def prefetch(site: Site, array: Any, *offsets: Any) -> None:
    for at in offsets:
        address = site.build.bitcast(site.address(array, at, LONG(1)), cgutils.voidptr_t)
        site.call("llvm.prefetch.p0", ir.VoidType(), address, INT(0), INT(3), INT(1))


@operation(_loaded)
def load(site: Site, array: Any, at: Any, lanes: Any, count: Any = None) -> Any:
    """The elements from ``at`` on. With a count, no more than that are read and the other lanes are 0."""
    build, kind = site.build, site.context.get_value_type(site.result)
    if count is None:
        return build.load(
            build.bitcast(site.address(array, at, LONG(kind.count)), kind.as_pointer()), align=1
        )
    address, wanted = site.some(array, at, count, kind.count)
    return site.call(f"llvm.masked.load.{suffix(kind)}.p0", kind, address, INT(1), wanted, kind(None))


@operation(_loaded)
def sample(site: Site, array: Any, at: Any, lanes: Any, count: Any) -> Any:
    """Evenly spaced ones of ``count`` elements: all of them, if there are lanes enough."""
    build, halves = site.build, LONG(2 * site.result.lanes)
    return site.gather(
        array, at, count, lambda lane: build.udiv(build.mul(count, LONG(2 * lane + 1)), halves)
    )


@operation(_loaded)
def column(site: Site, array: Any, at: Any, lanes: Any, count: Any, stride: Any) -> Any:
    """``count`` elements that lie ``stride`` apart. The last one fills the other lanes."""
    build, last = site.build, site.build.sub(count, LONG(1))

    def offset(lane: int) -> Any:
        return build.mul(build.select(build.icmp_signed("<", LONG(lane), last), LONG(lane), last), stride)

    return site.gather(array, at, build.add(build.mul(last, stride), LONG(1)), offset)


@operation(_nothing)
def store(site: Site, array: Any, at: Any, values: Any, count: Any = None) -> None:
    """Store all lanes, or the first ``count``."""
    assert site.kinds[0].dtype == site.kinds[2].dtype
    if count is None:
        return site.write(site.address(array, at, LONG(values.type.count)), values)
    address, wanted = site.some(array, at, count, values.type.count)
    site.call(f"llvm.masked.store.{suffix(values.type)}.p0", ir.VoidType(), values, address, INT(1), wanted)
    return None


@operation(_nothing)
def store_chosen(site: Site, array: Any, at: Any, values: Any, chosen: Any) -> None:
    """Store the lanes whose bits are set, side by side. The rest of a vector's room is spoilt."""
    assert site.kinds[0].dtype == site.kinds[2].dtype
    build, address = site.build, site.address(array, at, LONG(values.type.count))
    step = min(LANES * 32 // site.kinds[2].dtype.bitwidth, values.type.count)
    for first in range(0, values.type.count, step):
        part = site.shuffle(values, range(first, first + step))
        mask = build.and_(build.lshr(chosen, LONG(first)), LONG(2**step - 1))
        if AVX2 and not AVX512 and step == 8:
            words = build.bitcast(part, ir.VectorType(INT, 8))
            part = site.call("llvm.x86.avx2.permd", words.type, words, _set_bits(site, mask))
        else:
            lanes = build.bitcast(build.trunc(mask, ir.IntType(step)), ir.VectorType(BIT, step))
            name = f"llvm.experimental.vector.compress.{suffix(part.type)}"
            part = site.call(name, part.type, part, lanes, part.type(ir.Undefined))
        site.write(address, part)
        address = build.gep(address, [build.ctpop(mask)])


def _set_bits(site: Site, byte: Any) -> Any:
    """The numbers of a byte's set bits, from a table."""
    build, row = site.build, ir.VectorType(ir.IntType(8), 8)
    table = bytearray(bit for m in range(256) for bit in sorted(range(8), key=lambda bit: ~m >> bit & 1))
    start = site.context.insert_unique_const(build.module, "set_bits", cgutils.make_bytearray(bytes(table)))
    return build.zext(
        build.load(build.gep(build.bitcast(start, row.as_pointer()), [byte]), align=1), ir.VectorType(INT, 8)
    )


def _reduction(combine: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Reduce one vector to a scalar, or 2, 4, ... vectors to as many lanes, which shares the shuffles."""

    def emit(site: Site, *vectors: Any) -> Any:
        def fold(a: Any, b: Any, lanes: int) -> Any:
            return combine(site, name, *(site.shuffle(a, range(odd, lanes, 2), b) for odd in (0, 1)))

        level = list(vectors)
        while len(level) > 1:
            level = [fold(a, b, 2 * a.type.count) for a, b in zip(level[::2], level[1::2], strict=True)]
        last = level[0]
        while last.type.count > len(vectors):
            last = fold(last, last, last.type.count)
        return last if len(vectors) > 1 else site.build.extract_element(last, INT(0))

    return operation(lambda a, *others: Vector(a.dtype, 1 + len(others)) if others else a.dtype)(emit)


total, least, most = _reduction(Site.fuse, "add"), _reduction(Site.pick, "<"), _reduction(Site.pick, ">")


@operation(_first)
def reverse(site: Site, a: Any) -> Any:
    return site.shuffle(a, range(a.type.count)[::-1])


@operation(_first)
def exchange(site: Site, a: Any, *partners: Any) -> Any:
    """Steps of a sorting network: for each constant p, lanes i and i ^ p are put in order."""
    lanes = range(a.type.count)
    for partner in (kind.literal_value for kind in site.kinds[1:] if kind.literal_value < len(lanes)):
        b = site.shuffle(a, [i ^ partner for i in lanes])
        a = site.shuffle(
            site.pick("<", a, b), [i + len(lanes) * (i > i ^ partner) for i in lanes], site.pick(">", a, b)
        )
    return a


@operation(_first)
def add_products(site: Site, sums: Any, words: Any, word: Any, per_word: Any) -> Any:
    """Add to each lane the dot product of the small integers packed in its word and in ``word``.

    ``per_word`` is a tuple of that length: two signed 16-bit values, or four bytes, which need VNNI
    and are unsigned in ``words``.
    """
    build, word, parts = site.build, site.splat(word, LANES), []
    shorts = ir.VectorType(ir.IntType(16), 2 * LANES)
    for first in range(0, sums.type.count, LANES):
        before, theirs = (site.shuffle(a, range(first, first + LANES)) for a in (sums, words))
        pairs = [build.bitcast(a, shorts) for a in (theirs, word)]
        if len(site.kinds[3]) == 4 or VNNI:
            name = "vpdpbusd" if len(site.kinds[3]) == 4 else "vpdpwssd"
            parts.append(site.call(f"llvm.x86.avx512.{name}.{32 * LANES}", word.type, before, theirs, word))
        elif AVX2:
            name = "avx512.pmaddw.d.512" if AVX512 else "avx2.pmadd.wd"
            parts.append(build.add(before, site.call(f"llvm.x86.{name}", word.type, *pairs)))
        else:
            products = build.mul(*(build.sext(a, ir.VectorType(INT, 2 * LANES)) for a in pairs))
            halves = (site.shuffle(products, range(odd, 2 * LANES, 2)) for odd in (0, 1))
            parts.append(build.add(before, build.add(*halves)))
    while len(parts) > 1:
        parts = [
            site.shuffle(a, range(2 * a.type.count), b) for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
    return parts[0]
