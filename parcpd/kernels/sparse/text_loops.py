"""The compiled loop that reads entries from lines of plain decimal numbers."""

from __future__ import annotations

from llvmlite import ir

from parcpd.kernels.jit.builder import INT32, INT64, Int, Kernel, Value
from parcpd.kernels.jit.cpu import Cpu
from parcpd.kernels.jit.machine_code import compiled
from parcpd.kernels.jit.signature import Operand, Signature

EXACT_DIGITS, EXACT_POWERS = 15, 22  # such integers and powers of ten are exact in float64
DOUBLE = ir.DoubleType()


def _signature(cpu: Cpu) -> Signature:
    arrays = {
        "text": Operand("uint8", lambda n: (n.length,)),
        "powers": Operand("float64", lambda n: (EXACT_POWERS + 1,)),
        "indices": Operand("uint32", lambda n: (n.order, n.capacity), written=True),
        "values": Operand("float64", lambda n: (n.capacity,), written=True),
        "outcome": Operand("int64", lambda n: (2,), written=True),
    }
    return Signature(arrays, ["length", "order", "capacity"])


@compiled(_signature)
def entries_kernel(k: Kernel) -> None:
    """Parse text that ends in a line feed. The outcome is a count of the entries, and of doubts.

    An entry is a line of `order` indices below 2^32, and a value that one division gives exactly.
    Anything else is a doubt.
    """
    (text, powers, indices, values, outcome), builder = k.arrays, k.builder
    length, order, capacity = k.integers
    names = "mantissa", "digits", "point", "sign", "on_line", "count", "doubts"
    variables = {name: k.variable(INT64(0)) for name in names}

    def get(name: str) -> Int:
        return Int(builder, builder.load(variables[name]))

    def put(name: str, value: Int | int) -> None:
        builder.store(value.value if isinstance(value, Int) else INT64(value), variables[name])

    def doubt(condition: Value) -> None:
        put("doubts", get("doubts") + k.choose(condition, 1, 0))

    def end_number() -> None:
        digits, point = get("digits"), get("point")  # one more than the digits before it, or 0
        doubt(digits > EXACT_DIGITS)
        place, mantissa = get("count").at_most(capacity - 1), get("mantissa")
        decimals = k.choose(point > 0, digits + 1 - point, 0).at_most(EXACT_POWERS)
        with builder.if_else(get("on_line") < order) as (is_index, is_value):
            with is_index:
                with builder.if_then(point + get("sign") > 0):
                    unit = Int(
                        builder,
                        builder.fptosi(k.load_one(powers + decimals.at_most(EXACT_DIGITS)), INT64),
                    )
                    doubt(mantissa % unit + get("sign") > 0)
                    put("mantissa", mantissa // unit)
                doubt(get("mantissa") > 0xFFFFFFFF)
                target = indices + get("on_line") * capacity + place
                builder.store(builder.trunc(get("mantissa").value, INT32), target.value)
            with is_value:
                number = builder.sitofp(mantissa.value, DOUBLE)
                number = builder.fdiv(number, k.load_one(powers + decimals))
                signed = builder.select(get("sign") > 0, builder.fneg(number), number)
                k.store_one(values + place, signed)
                put("count", get("count") + 1)
        put("on_line", get("on_line") + 1)

    def separate(byte: Int) -> None:
        with builder.if_else(get("digits") > 0) as (in_number, between):
            with in_number:
                end_number()
            with between:
                doubt(get("point") + get("sign") > 0)
        for name in "mantissa", "digits", "point", "sign":
            put(name, 0)
        with builder.if_then(byte.equals(ord("\n"))):
            is_right = builder.or_(get("on_line").equals(0), get("on_line").equals(order + 1))
            doubt(builder.not_(is_right))
            put("on_line", 0)

    def mark(byte: Int) -> None:
        is_point, is_minus = byte.equals(ord(".")), byte.equals(ord("-"))
        is_first = (get("digits") + get("point") + get("sign")).equals(0)
        is_placed = builder.select(
            is_point, get("point").equals(0), builder.and_(is_minus, is_first)
        )
        doubt(builder.not_(is_placed))
        put("point", k.choose(is_point, get("digits") + 1, 0))
        put("sign", get("sign") + k.choose(is_minus, 1, 0))

    with k.loop(0, length) as place:
        byte = k.load_index(text + place)
        digit = byte - ord("0")
        with builder.if_else(builder.icmp_unsigned("<", digit.value, INT64(10))) as (yes, no):
            with yes:
                put("mantissa", get("mantissa") * 10 + digit)
                put("digits", get("digits") + 1)
            with no:
                spaces = [byte.equals(ord(space)) for space in " \t\r\n"]
                is_space = builder.or_(builder.or_(*spaces[:2]), builder.or_(*spaces[2:]))
                with builder.if_else(is_space) as (space, other):
                    with space:
                        separate(byte)
                    with other:
                        mark(byte)
    builder.store(get("count").value, outcome.value)
    builder.store(get("doubts").value, (outcome + 1).value)
