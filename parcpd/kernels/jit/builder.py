"""Building blocks for writing vector loops in Python, which llvmlite compiles for this CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from parcpd.kernels.jit.cpu import LINE_BYTES, Cpu
from parcpd.kernels.jit.signature import Signature

INT64, INT32, BYTE = ir.IntType(64), ir.IntType(32), ir.IntType(8)
ELEMENTS = {
    "float64": (ir.DoubleType(), "f64"),
    "float32": (ir.FloatType(), "f32"),
    "bool": (BYTE, "i8"),
    "uint8": (BYTE, "i8"),
    "uint16": (ir.IntType(16), "i16"),
    "uint32": (INT32, "i32"),
    "int64": (INT64, "i64"),
}
FLUSH_TO_ZERO = 0x8040  # the bits of MXCSR for results, and for operands
BYTE_TYPES = "bool", "uint8"
Value = Any  # an llvmlite value


class Int:
    """A run-time integer with Python's operators."""

    def __init__(self, builder: ir.IRBuilder, value: Value) -> None:
        self.builder, self.value = builder, value

    def _apply(self, operation: Callable[..., Value], other: Int | int) -> Int:
        return Int(self.builder, operation(self.value, _raw(other)))

    def __add__(self, other: Int | int) -> Int:
        return self._apply(self.builder.add, other)

    def __sub__(self, other: Int | int) -> Int:
        return self._apply(self.builder.sub, other)

    def __mul__(self, other: Int | int) -> Int:
        return self._apply(self.builder.mul, other)

    def __floordiv__(self, other: Int | int) -> Int:
        return self._apply(self.builder.udiv, other)

    def __mod__(self, other: Int | int) -> Int:
        return self._apply(self.builder.urem, other)

    def __lt__(self, other: Int | int) -> Value:
        return self.builder.icmp_signed("<", self.value, _raw(other))

    def __gt__(self, other: Int | int) -> Value:
        return self.builder.icmp_signed(">", self.value, _raw(other))

    def equals(self, other: Int | int) -> Value:
        return self.builder.icmp_signed("==", self.value, _raw(other))

    def at_most(self, other: Int | int) -> Int:
        return Int(self.builder, self.builder.select(self < other, self.value, _raw(other)))


def _raw(number: Int | int) -> Value:
    return number.value if isinstance(number, Int) else INT64(number)


class Pointer:
    """An address that advances by elements."""

    def __init__(self, builder: ir.IRBuilder, value: Value, dtype: str) -> None:
        self.builder, self.value, self.dtype = builder, value, dtype

    def __add__(self, offset: Int | int) -> Pointer:
        return Pointer(self.builder, self.builder.gep(self.value, [_raw(offset)]), self.dtype)


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Move variables into registers and tidy the loops, which are already vectorised."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))


class Kernel:
    """One function under construction.

    `arrays` and `integers` hold its arguments in the order of the signature. The machine code
    receives them as one list of 64-bit words.
    """

    def __init__(self, cpu: Cpu, signature: Signature) -> None:
        dtype, arrays = signature.arithmetic, [array.dtype for array in signature.arrays.values()]
        integers = len(signature.integers)
        self.cpu, self.dtype = cpu, dtype
        self.lanes = cpu.lanes(dtype)
        self.vector = ir.VectorType(ELEMENTS[dtype][0], self.lanes)
        self.zero = self.vector(None)
        self.module = ir.Module()
        function_type = ir.FunctionType(ir.VoidType(), [INT64.as_pointer()])
        function = ir.Function(self.module, function_type, "kernel")
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        places = [builder.gep(function.args[0], [INT64(i)]) for i in range(len(arrays) + integers)]
        words = [builder.load(place, align=1) for place in places]
        self.arrays = [
            Pointer(builder, builder.inttoptr(word, ELEMENTS[name][0].as_pointer()), name)
            for word, name in zip(words, arrays, strict=False)
        ]
        self.integers = [Int(builder, word) for word in words[len(arrays) :]]

    @contextmanager
    def loop(self, start: Int | int, stop: Int | int, step: Int | int = 1) -> Iterator[Int]:
        """Emit `for index in range(start, stop, step)` around the code of the `with` block."""
        builder, before = self.builder, self.builder.block
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index = Int(builder, builder.phi(INT64))
        index.value.add_incoming(_raw(start), before)
        builder.cbranch(index < stop, body, after)
        builder.position_at_end(body)
        yield index
        index.value.add_incoming((index + step).value, builder.block)
        builder.branch(test)
        builder.position_at_end(after)

    def choose(self, condition: Value, yes: Int | int, no: Int | int) -> Int:
        """`yes if condition else no`, without a branch."""
        return Int(self.builder, self.builder.select(condition, _raw(yes), _raw(no)))

    def constant(self, number: int) -> Int:
        return Int(self.builder, INT64(number))

    def variable(self, value: Value) -> Value:
        """A variable, set to `value` here, that the compiler keeps in a register."""
        with self.builder.goto_entry_block():
            variable = self.builder.alloca(value.type)
        self.builder.store(value, variable)
        return variable

    def accumulator(self) -> Value:
        """A vector variable that is set to zero here."""
        return self.variable(self.zero)

    def local_array(self, length: int) -> Pointer:
        """An uninitialised array on the stack, so that each thread has its own."""
        with self.builder.goto_entry_block():
            array = self.builder.alloca(self.vector.element, length)
        array.align = LINE_BYTES
        return Pointer(self.builder, array, self.dtype)

    def add_product(self, accumulator: Value, a: Value, b: Value) -> None:
        """accumulator += a * b, fused where the CPU can."""
        name = f"llvm.fmuladd.v{self.lanes}{ELEMENTS[self.dtype][1]}"
        total = self._call(name, self.vector, a, b, self.builder.load(accumulator))
        self.builder.store(total, accumulator)

    def square_root(self, vector: Value) -> Value:
        return self._call(f"llvm.sqrt.v{self.lanes}{ELEMENTS[self.dtype][1]}", self.vector, vector)

    def first_lanes(self, count: Int | int, lanes: int | None = None) -> Value:
        """The mask that selects the first `count` lanes."""
        lanes = lanes or self.lanes
        positions = ir.VectorType(INT32, lanes)(list(range(lanes)))
        count = count if isinstance(count, Int) else self.constant(count)
        limit = self.builder.trunc(count.at_most(lanes).value, INT32)
        return self.builder.icmp_signed("<", positions, self.repeat(limit, lanes))

    def load(self, pointer: Pointer, mask: Value = None, lanes: int | None = None) -> Value:
        """A vector. Lanes outside `mask` are zero, and their memory is not touched."""
        element, suffix = ELEMENTS[pointer.dtype]
        lanes = (lanes or self.lanes) if mask is None else mask.type.count
        stored = ir.VectorType(element, lanes)
        address = self.builder.bitcast(pointer.value, stored.as_pointer())
        if mask is None:
            vector = self.builder.load(address, align=1)
        else:
            name = f"llvm.masked.load.v{lanes}{suffix}.p0"
            vector = self._call(name, stored, address, INT32(1), mask, stored(None))
        return self._converted(pointer, vector, ir.VectorType(self.vector.element, lanes))

    def store(self, pointer: Pointer, vector: Value, mask: Value = None) -> None:
        element, suffix = ELEMENTS[pointer.dtype]
        vector = self._narrowed(pointer, vector, ir.VectorType(element, vector.type.count))
        address = self.builder.bitcast(pointer.value, vector.type.as_pointer())
        if mask is None:
            self.builder.store(vector, address, align=1)
        else:
            name = f"llvm.masked.store.v{vector.type.count}{suffix}.p0"
            self._call(name, ir.VoidType(), vector, address, INT32(1), mask)

    def store_first(self, pointer: Pointer, vector: Value, count: int) -> None:
        """Store at most `count` lanes, with no mask, since that takes AMD's cores many cycles."""
        self.store(pointer, self._shuffle(vector, vector, range(min(count, self.lanes))))

    @contextmanager
    def without_subnormals(self) -> Iterator[None]:
        """Take numbers near underflow as zero, as each can cost an x86 core a hundred cycles."""
        if "+avx" not in self.cpu.features:
            yield
            return
        mode = self.variable(INT32(0))
        self._call("llvm.x86.sse.stmxcsr", ir.VoidType(), mode)
        flushing = self.variable(self.builder.or_(self.builder.load(mode), INT32(FLUSH_TO_ZERO)))
        self._call("llvm.x86.sse.ldmxcsr", ir.VoidType(), flushing)
        yield
        self._call("llvm.x86.sse.ldmxcsr", ir.VoidType(), mode)

    def load_one(self, pointer: Pointer) -> Value:
        return self._converted(pointer, self.builder.load(pointer.value), self.vector.element)

    def load_index(self, pointer: Pointer) -> Int:
        """An element of an int64, unsigned or bool array, as an integer."""
        value = self.builder.load(pointer.value)
        if pointer.dtype != "int64":
            value = self.builder.zext(value, INT64)
        return Int(self.builder, value)

    def store_one(self, pointer: Pointer, value: Value) -> None:
        value = self._narrowed(pointer, value, ELEMENTS[pointer.dtype][0])
        self.builder.store(value, pointer.value)

    def first_lane(self, vector: Value) -> Value:
        return self.builder.extract_element(vector, INT32(0))

    def lane_sum(self, vector: Value) -> Value:
        while (count := vector.type.count) > 1:
            halves = (
                self._shuffle(vector, vector, range(i, i + count // 2)) for i in (0, count // 2)
            )
            vector = self.builder.fadd(*halves)
        return self.first_lane(vector)

    def broadcast(self, pointer: Pointer) -> Value:
        return self.repeat(self.load_one(pointer), self.lanes)

    def broadcast_group(self, pointer: Pointer, count: int, mask: Value = None) -> Value:
        """A vector that repeats the `count` elements at `pointer`: a, b, a, b, ... for two."""
        if count == 1:
            return self.broadcast(pointer)
        group = self.load(pointer, mask, count)
        return self._shuffle(group, group, [lane % count for lane in range(self.lanes)])

    def prefetch(self, pointer: Pointer) -> None:
        address = self.builder.bitcast(pointer.value, BYTE.as_pointer())
        read, all_levels, data = INT32(0), INT32(3), INT32(1)
        self._call("llvm.prefetch.p0", ir.VoidType(), address, read, all_levels, data)

    def transposed(self, vectors: Sequence[Value], group: int) -> list[Value]:
        """Transpose a tile, adding up each `group` of neighbouring lanes on the way.

        Lane j of result i is the sum of lanes i * group to (i + 1) * group - 1 of vectors[j]. Each
        stage parts the even lanes of two vectors from the odd. The first log2(group) stages add
        the two parts, and the others keep both.
        """
        count, sides = len(vectors), [range(side, 2 * self.lanes, 2) for side in (0, 1)]
        for stage in range(self.lanes.bit_length() - 1):
            pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
            evens, odds = ([self._shuffle(a, b, side) for a, b in pairs] for side in sides)
            summing = 1 << stage < group
            vectors = list(map(self.builder.fadd, evens, odds)) if summing else evens + odds
        pieces = [range(start, start + count) for start in range(0, self.lanes, count)]
        return [self._shuffle(vector, vector, piece) for vector in vectors for piece in pieces]

    def zipped(self, a: Value, b: Value) -> Value:
        """Interleave two half-length vectors: a[0], b[0], a[1], b[1], ..."""
        half = self.lanes // 2
        return self._shuffle(a, b, [lane + side for lane in range(half) for side in (0, half)])

    def compile(self, machine: llvm.TargetMachine) -> bytes:
        """The finished function, as an object file."""
        self.builder.ret_void()
        module = llvm.parse_assembly(str(self.module))
        _optimise(module, machine)
        return machine.emit_object(module)

    def repeat(self, scalar: Value, lanes: int) -> Value:
        empty = ir.VectorType(scalar.type, lanes)(ir.Undefined)
        return self._shuffle(
            self.builder.insert_element(empty, scalar, INT32(0)), empty, [0] * lanes
        )

    def _converted(self, source: Pointer, value: Value, to: ir.Type) -> Value:
        if source.dtype == self.dtype:
            return value
        if source.dtype in BYTE_TYPES:
            return self.builder.uitofp(value, to)
        convert = self.builder.fptrunc if source.dtype == "float64" else self.builder.fpext
        return convert(value, to)

    def _narrowed(self, target: Pointer, value: Value, to: ir.Type) -> Value:
        if target.dtype == self.dtype:
            return value
        if target.dtype in BYTE_TYPES:
            return self.builder.fptoui(value, to)
        return self.builder.fptrunc(value, to)

    def _shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        return self.builder.shuffle_vector(a, b, ir.VectorType(INT32, len(lanes))(list(lanes)))

    def _call(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.builder.call(function, arguments)
