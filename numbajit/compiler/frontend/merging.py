"""Gives each variable one type where paths meet."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numbajit.compiler.frontend import dialects, variants
from numbajit.compiler.frontend.builder import Builder
from numbajit.compiler.frontend.values import (
    UNKNOWN,
    Array,
    Cell,
    Composite,
    Constant,
    Environment,
    Function,
    Number,
    Opaque,
    Tuple,
    Unusable,
    Value,
    describe,
    is_array_like,
    is_number,
    is_tuple,
    known,
    literal,
    operand_key,
    operands_of,
)
from numbajit.compiler.ir.graph import Block, Jump, Operand, Variable, multiple_of
from numbajit.compiler.ir.operations import PointerType
from numbajit.dtypes import DType, promote, uint64
from numbajit.request import constant_key

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator


class Edge(NamedTuple):
    """A block that is still open, and the variables at its end."""

    block: Block
    environment: Environment


def _is_same(first: Value, second: Value) -> bool:
    if isinstance(first, Number | Opaque) and type(first) is type(second):
        keys = [[*map(operand_key, operands_of(value))] for value in (first, second)]
        facts = (getattr(first, name, 0) == getattr(second, name, 0) for name in ("weak", "dtype"))
        return keys[0] == keys[1] and all(facts)
    if not (isinstance(first, Constant) and isinstance(second, Constant)):
        return False
    if isinstance(first.value, int | float | complex | str):
        return bool(constant_key(first.value) == constant_key(second.value))
    return first.value is second.value


def _is_compile_time_only(value: Value) -> bool:
    held = known(value)
    return isinstance(value, Function) or isinstance(held, str | DType) or callable(held)


def _is_plain_data(value: Value) -> bool:
    if isinstance(value, Composite):
        return all(map(_is_plain_data, value.members))
    return is_number(value) or (isinstance(value, Opaque) and value.operand.type in [*PointerType])


class Meeting:
    """The variables at a block that several edges enter. Those that differ become parameters."""

    def __init__(
        self, evaluator: Evaluator, environment: Environment, keeps_types: bool = False
    ) -> None:
        self.evaluator = evaluator
        self.builder = evaluator.builder
        self.environment = dict(environment)
        self._first = environment
        # Whether numbers of two types become a union, as a dynamic dialect has it for the user's.
        is_dynamic = evaluator.dialect is not None and evaluator.dialect.is_dynamic
        self._keeps_types = is_dynamic and (keeps_types or evaluator.in_dialect_code)
        # The variables that some edge lacks, and that so cannot be read.
        self._dropped: set[str | Cell] = set()
        self._parameters: set[Value] = set()
        # The composites that hold any. The others, however large, need no looking into.
        self._with_parameters: set[Value] = set()

    def include(self, environment: Environment) -> bool:
        """Widen the variables to cover one more edge. Return whether any changed."""
        changed = False
        for key in {**self.environment, **environment}:
            old, new = self.environment.get(key), environment.get(key)
            if old and new:
                joined = self._join(old, new)
            elif key not in self._dropped and self._may_be_unassigned(key, old or new):
                # Each run-time part becomes a parameter of its own, which an edge can leave out.
                given = old or self._unknown(environment[key])
                joined = self._join(given, self._unknown(given))
            else:
                changed |= bool(self.environment.pop(key, None))
                self._dropped.add(key)
                continue
            self.environment[key] = joined
            changed |= joined is not old
        return changed

    def _may_be_unassigned(self, key: str | Cell, value: Any) -> bool:
        """As in C, the modes of CUDA let a thread read a variable that only others assign."""
        is_users = isinstance(key, str) and not key.startswith("$") and self.evaluator.in_user_code
        return is_users and self.evaluator.options.mode != "numpy" and _is_plain_data(value)

    def _unknown(self, value: Value, is_extent: bool = False) -> Value:
        if isinstance(value, Composite):
            is_array = isinstance(value, Array)
            return value.with_members([self._unknown(each, is_array) for each in value.members])
        if isinstance(value, Opaque):
            return Opaque(Variable(value.operand.type))
        if is_number(value) and not (is_extent and known(value) is not UNKNOWN):
            return self._number(*self.builder.type_of(value))
        return value

    def _unassigned(self, key: Any, parameter: Value) -> list[Operand]:
        name, types = key.partition(".")[0], [each.type for each in operands_of(parameter)]
        if isinstance(parameter, Number) and not self.evaluator.options.check:
            return list(self.builder.convert(Constant(0), parameter.dtype).parts)
        return [self.builder.emit("unassigned", [], [type_], name)[0] for type_ in types]

    def include_types(self, earlier: Meeting) -> None:
        """Widen the variables as an earlier meeting did, which began with the same types."""

        def like(settled: Value, value: Value) -> Value:
            if not isinstance(settled, Composite):
                is_widened = settled in earlier._parameters or isinstance(settled, Unusable)
                return settled if is_widened else value
            if not (isinstance(value, Composite) and settled.form == value.form):
                return settled
            return settled.with_members([*map(like, settled.members, value.members)])

        # Each call has cells of its own, so only their order is the same.
        cells = ([key for key in each._first if type(key) is Cell] for each in (earlier, self))
        current: dict[Any, Any] = dict(zip(*cells, strict=True))
        widened = dict(self.environment)
        for former, settled in earlier.environment.items():
            if former not in earlier._first:
                widened[former] = settled
            elif settled is not earlier._first[former]:
                key = current.get(former, former)
                widened[key] = like(settled, widened[key])
        self.include(widened)

    def open(self) -> Block:
        block = self.builder.new_block()
        for value in self.environment.values():
            for parameter, _ in self._pairs(value, value):
                block.parameters += operands_of(parameter)  # type: ignore[arg-type]
        return block

    def enter(self, target: Block, edges: Sequence[Edge]) -> None:
        """End forward edges. The blocks that their checks add must come before `target`."""
        blocks = self.builder.graph.blocks
        count = len(blocks)
        self.repeat(target, edges)
        if added := blocks[count:]:
            del blocks[count:]
            position = blocks.index(target)
            blocks[position:position] = added

    def repeat(self, target: Block, edges: Sequence[Edge], unroll: int | None = None) -> None:
        """End each edge with a jump to `target`, converting its values on the way."""
        checks = self.evaluator.options.check and self.evaluator.in_user_code
        for edge in edges:
            self.builder.block = edge.block
            operands: list[Operand] = []
            for key, value in self.environment.items():
                for parameter, given in self._pairs(value, edge.environment.get(key, value)):
                    if key not in edge.environment:
                        operands += self._unassigned(key, parameter)
                        continue
                    if isinstance(parameter, Number):
                        if checks:
                            self.evaluator.check_fits(given, parameter.dtype)
                        given = self.builder.convert(given, parameter.dtype)
                    elif operands_of(parameter)[0].type is PointerType.GENERIC:
                        given = Opaque(self.builder.generic(*operands_of(given)))
                    operands += operands_of(given)
            self.builder.block.terminator = Jump(target, operands, unroll)

    def _pairs(self, value: Value, given: Value) -> Iterator[tuple[Value, Value]]:
        if value in self._parameters:
            yield value, given
        elif value in self._with_parameters:
            given = self._widened(given, value)
            assert isinstance(value, Composite) and isinstance(given, Composite)
            for member, given_member in zip(value.members, given.members, strict=True):
                yield from self._pairs(member, given_member)

    def _number(self, dtype: DType, weak: bool, multiple: int = 1) -> Number:
        parts = tuple(Variable(dtype.real) for _ in range(2 if dtype.kind == "c" else 1))
        parts[0].multiple = multiple
        self._parameters.add(number := Number(dtype, parts, weak))
        return number

    def _join(self, old: Value, new: Value, keeps_multiples: bool = False) -> Value:
        if old is new or isinstance(old, Unusable):
            return old
        if isinstance(new, Unusable):
            return new
        if self._keeps_types and is_number(old) and is_number(new):
            old, new = self._in_one_form(old, new)
        if _is_same(old, new):
            return old
        if is_number(old) and is_number(new):
            common = self.builder.common_type(old, new)
            if not common[1] and self.evaluator.follows_numba:  # where no number is weak
                common = promote(*(self.builder.type_of(value)[0] for value in (old, new))), False
            fits = old in self._parameters and self.builder.type_of(old) == common
            if not (keeps_multiples and common[0].is_integer):
                return old if fits else self._number(*common)
            before, now = (multiple_of(self.builder.number(each).operand) for each in (old, new))
            return old if fits and before <= now else self._number(*common, min(before, now))
        old, new = self._in_one_form(old, new)
        if isinstance(old, Opaque) and isinstance(new, Opaque):
            types = {old.operand.type, new.operand.type}
            if len(types) == 1 or types <= {*PointerType}:
                type_ = types.pop() if len(types) == 1 else PointerType.GENERIC
                if old not in self._parameters or old.operand.type != type_:
                    self._parameters.add(old := Opaque(Variable(type_)))
                return old
        elif isinstance(old, Composite) and isinstance(new, Composite) and old.form == new.form:
            return self._join_members(old, new)
        if is_array_like(old) and is_array_like(new) and Tuple in (type(old), type(new)):
            return Unusable(
                "{} is a computed array on one path, and on another a view or of another shape. "
                "Start it from a copy, as in x[i].copy()."
            )
        if all(isinstance(known(each), enum.Enum) for each in (old, new)):
            return Unusable("{} depends on the path, so it needs one plain Enum of integers.")
        if all(map(_is_compile_time_only, (old, new))):
            return Unusable(
                "{} depends on the path, but a function, a dtype or a string must be known at "
                "compile time. Use it inside each branch instead."
            )
        return Unusable(
            f"{{}} is {describe(old)} on one path and {describe(new)} on another. "
            "Give it the same kind of value on every path."
        )

    def _widened(self, value: Value, like: Value) -> Value:
        if value is like:
            return value
        if self.evaluator.dialect:
            return dialects.widened(self.evaluator, value, like)
        return variants.widened(value, like, takes_none=self.evaluator.follows_numba)

    def _in_one_form(self, old: Value, new: Value) -> tuple[Value, Value]:
        """Two values in forms that can meet. Each edge gets the code that converts it later."""
        builder, blocks = self.builder, self.builder.graph.blocks
        current, count, builder.block = builder.block, len(blocks), Block()
        try:
            return (old := self._widened(old, new)), self._widened(new, old)
        finally:
            builder.block = current
            del blocks[count:]

    def _join_members(self, old: Composite, new: Composite) -> Value:
        outer = self._keeps_types
        self._keeps_types = outer and dialects.holds_values(old)
        keeps = getattr(getattr(old, "kind", None), "_keeps_multiples", False)
        members = [self._join(*pair, keeps) for pair in zip(old.members, new.members, strict=True)]
        self._keeps_types = outer
        if unusable := [member for member in members if isinstance(member, Unusable)]:
            advice = getattr(getattr(old, "kind", None), "_if_paths_differ", None)
            return Unusable(advice) if advice else unusable[0]
        joined = old if members == list(old.members) else old.with_members(members)
        if isinstance(joined, Tuple) and is_array_like(joined):
            self.evaluator.aliases.setdefault(joined, []).extend((old, new))
        if isinstance(joined, Array) and isinstance(new, Array):
            facts = {
                "buffers": joined.buffers | new.buffers,
                "allocations": joined.allocations | new.allocations,
                "small": joined.small and new.small,
                "readonly": joined.readonly or new.readonly,
            }
            if any(getattr(joined, name) != fact for name, fact in facts.items()):
                joined = joined.replace(**facts)
        if any(member in self._parameters or member in self._with_parameters for member in members):
            self._with_parameters.add(joined)
        return joined


def unsigned_if_wide(value: Value) -> Value:
    """To Numba, a Python integer from 2 ** 63 up is a uint64."""
    if type(value) is Tuple and value.kind is tuple:
        items = tuple(map(unsigned_if_wide, value.items))
        return value if items == value.items else value.with_members(items)
    if isinstance(value, Constant) and type(value.value) is int and value.value >> 63 == 1:
        return literal(uint64, value.value)
    return value


def promoted(builder: Builder, value: Value, like: Value) -> Value:
    """A value in the type that Numba gives it where it meets `like`, or itself if it has that."""
    if is_number(value) and is_number(like):
        own = builder.type_of(value)[0]
        common = promote(own, builder.type_of(like)[0])
        return value if common is own else builder.convert(value, common)
    if is_tuple(value) and is_tuple(like) and value.form == like.form:
        items = tuple(map(functools.partial(promoted, builder), value.items, like.items))
        return value if items == value.items else value.with_members(items)
    return value


def merge(evaluator: Evaluator, edges: Sequence[Edge], keeps_types: bool = False) -> Edge:
    """Continue after all of `edges`, and return the block and the variables there."""
    merged, *others = edges
    if others:
        meeting = Meeting(evaluator, merged.environment, keeps_types)
        for edge in others:
            meeting.include(edge.environment)
        merged = Edge(meeting.open(), meeting.environment)
        meeting.enter(merged.block, edges)
    evaluator.builder.block = merged.block
    return merged
