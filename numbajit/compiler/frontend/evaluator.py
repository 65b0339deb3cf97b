"""Runs a Python function on symbolic values, and so turns it into a typed graph.

Typing, constant folding, pruning and inlining are one walk, because each feeds the others: a
constant picks a branch, the branch fixes a type, and the type picks the next overload.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from numbajit import dtypes
from numbajit.arrays.view import contiguous_strides
from numbajit.artifact import Site
from numbajit.compiler.frontend import calls, captured, dialects, exceptions, iteration, text
from numbajit.compiler.frontend.annotations import AnnotatingBuilder
from numbajit.compiler.frontend.exceptions import NeverReturns
from numbajit.compiler.frontend.loops import Flow
from numbajit.compiler.frontend.merging import Meeting
from numbajit.compiler.frontend.pruning import Pruning
from numbajit.compiler.frontend.signatures import Signatures, ValueSignature
from numbajit.compiler.frontend.specializations import Specializations
from numbajit.compiler.frontend.statements import Frame
from numbajit.compiler.frontend.values import (
    Allocation,
    Array,
    Cell,
    Constant,
    Function,
    Number,
    Opaque,
    Partial,
    Tuple,
    Value,
)
from numbajit.compiler.ir.graph import Literal, Operand
from numbajit.compiler.ir.operations import PointerType
from numbajit.config import Options
from numbajit.dtypes import DType
from numbajit.errors import DEEPEST_CALL, Error, Location, error, is_ours, too_deep
from numbajit.primitives.internal import run_generator
from numbajit.primitives.numba_calls import NUMBA_RULES
from numbajit.primitives.records import LanguageDialect
from numbajit.request import SMALL, LaunchFacts
from numbajit.toolkit import compute_capability
from numbajit.toolkit.device_functions import Wrapper


class Concluded(Exception):
    """Carries the result of an inference that ends before its function does."""


class WatchesFragments(Exception):
    """Starts a compile again, in which the checker watches the allocations with these numbers."""


class AlignsShared(Exception):
    """Starts a compile again, in which shared tensors are aligned for TMA and `wgmma`."""


class Evaluator:
    def __init__(self, options: Options, facts: LaunchFacts, arch: str | None = None) -> None:
        # "cpu", or a GPU's. None where only types are wanted, or plain Numba is the caller.
        self.arch = arch
        # Whether a `wgmma` fence has been compiled.
        self.has_fence = False
        # The C++ functions that are called, by symbol.
        self.linked: dict[str, Wrapper] = {}
        self.options = options
        self.facts = facts
        self.builder = AnnotatingBuilder(options.mode, self.locations)
        self.builder.notes_origins = options.check and options.mode != "numpy"
        self.builder.convert_time = functools.partial(self.apply, calls.CONVERT_TIME)
        self.frames: list[Frame] = []
        self.cells: dict[Cell, Value] = {}
        # Those that are set aside during a call that cannot reach them.
        self.callers_cells: list[dict[Cell, Value]] = []
        self.ambient: dict[str, Value] = {}
        self.ambient_reads: set[str] = set()
        self.written: set[int] = set()
        # How many stores have been compiled, and why each of some buffers must get none.
        self.writes = 0
        self._unwritable: dict[int, str] = {}
        # The (array, axis) of each argument's extent that a later compile could have as a constant.
        self.open_extents: dict[Operand, tuple[int, int]] = {}
        # For a computed array, those that it would share memory with in NumPy.
        self.aliases: dict[Value, list[Value]] = {}
        self.warnings: list[Site] = []
        self.allocations: list[Allocation] = []
        # The modules' attributes that were read, so that rebinding one can be noticed.
        self.attribute_reads: dict[tuple[int, str], tuple[Any, str]] = {}
        # Whether Numba compiled some part, from code that the cache cannot see.
        self.used_foreign_code = False
        # Whether the CPU's checker is told of accesses and barriers, and the number of each.
        self.watches = options.check and arch == "cpu"
        self.watched_sites: dict[Site, int] = {}
        self.watched_fragments: set[int] = set()
        # Whether shared tensors may be padded. A launch's `smem=` may leave no room for that.
        self.aligns_shared = True
        # Whether an array goes to code whose accesses the checker cannot see.
        self.lends_arrays = False
        # Whether a global device array is used, which any argument may overlap.
        self.captures_arrays = False
        # Whether staged code has run. It can keep symbols where no signature shows them.
        self.has_symbols = False
        # By `id`: each NumPy array that has become a constant, and its bytes.
        self._tables: dict[int, tuple[Any, bytes]] = {}
        # The fields of each string that a dialect has made of an f-string.
        self.f_strings: dict[Value, Tuple] = {}
        self.signatures = Signatures()
        self.specializations = Specializations(self)
        # The types that each loop settled on, by those that it started with.
        self.settled_loops: dict[Any, Meeting] = {}
        # By a condition and its outcome: the flags of the unions' alternatives that it rules out.
        self.ruled_out: dict[tuple[Operand, bool], set[Operand]] = {}

    def call(
        self, callee: Value, arguments: Sequence[Value], keywords: Mapping[str, Value] | None = None
    ) -> Value:
        return calls.call(self, callee, arguments, keywords or {})

    def apply(self, function: Any, *arguments: Value) -> Value:
        """Call a Python object, such as an operator or a part of the language."""
        return calls.call_object(self, function, arguments, {})

    def inline(self, function: Function, arguments: list[Value]) -> Value:
        if function.code.co_flags & inspect.CO_VARKEYWORDS:
            named: Any = arguments.pop()
            items = Tuple((*named.values(), Tuple(tuple(map(Constant, named)))))
            # Without a dialect, reading the function will refuse it.
            make = self.dialect.construct("const_key_map") if self.dialect else tuple
            arguments.append(self.apply(make, items))
        if self.dialect and function.code.co_flags & inspect.CO_GENERATOR:
            given = function, Tuple(tuple(arguments)), iteration.one_shot(self, Tuple(()))
            producer = Partial(Constant(run_generator), given)
            return self.apply(self.dialect.construct("generator"), producer)
        return self.specializations.call(function, arguments, self.evaluate)

    def evaluate(
        self, function: Function, arguments: Sequence[Value], consumer: Value | None = None
    ) -> Value:
        """Compile a function's body. A generator calls `consumer` with each item."""
        if len(self.locations()) >= DEEPEST_CALL and not is_ours(function.code.co_filename):
            raise self._too_deep()
        try:
            frame = Frame(self, function, arguments, consumer)
        except Error as problem:
            problem.locations = (*self.locations(), *problem.locations)
            raise
        self.frames.append(frame)
        if self.follows_numba and not self.dialect:
            frame.pruning = Pruning(frame, arguments)
        try:
            return Flow(self, frame).run()
        except Error as problem:
            problem.locations = problem.locations or self.locations()
            raise
        except RecursionError:  # Python's own stack ran out first
            raise self._too_deep() from None
        finally:
            self.frames.pop()

    def _too_deep(self) -> Error:
        locations = self.locations()
        if len(lines := tuple(dict.fromkeys(locations))) == len(locations):
            return too_deep(locations)
        message = (
            f"{lines[-1].function}() calls itself more than {DEEPEST_CALL} deep, or to a depth "
            "that is unknown at compile time. Kernels cannot recurse like that: write a loop."
        )
        return error(RecursionError, message, lines)

    @property
    def in_user_code(self) -> bool:
        return bool(self.frames) and self.frames[-1].is_users

    @property
    def follows_numba(self) -> bool:
        """Whether the code that is being compiled has Numba's types, and not NumPy's."""
        return (self.options.mode == "numba" or NUMBA_RULES in self.ambient) and self.in_user_code

    @property
    def in_dialect_code(self) -> bool:
        return bool(self.frames) and self.frames[-1].follows_dialect

    @property
    def dialect(self) -> LanguageDialect | None:
        return getattr(self.ambient.get("dialect"), "value", None)

    def locations(self) -> tuple[Location, ...]:
        """The user's lines that are being compiled, outermost first."""
        return tuple(
            Location(frame.function.code.co_filename, frame.line, frame.function.code.co_name)
            for frame in self.frames
            if frame.is_users
        )

    def signature(self, form: Any, values: Sequence[Value | Cell]) -> ValueSignature:
        """The signature of values, and of all else that code run from here depends on."""
        # Errors, warnings and the checker's reports name the lines of the callers.
        form = form, self.locations(), *self.ambient
        return self.signatures.joined(form, (*values, *self.ambient.values()))

    def warn(self, message: str) -> None:
        site = Site(RuntimeWarning, message, self.locations())
        if site.locations and site not in self.warnings:
            self.warnings.append(site)

    def require_arch(self, arch: str, instruction: str) -> None:
        """Refuse a GPU that lacks an instruction. "sm_80" means that GPU and all later ones.

        "sm_90a" means that GPU alone, and becomes the kernel's target.
        """
        if self.arch is None or self.arch == "cpu":
            return
        actual, needed = compute_capability(self.arch), compute_capability(arch)
        is_specific = arch.endswith("a")
        if actual < needed or (is_specific and actual != needed):
            wanted = f"only on {arch[:-1]}" if is_specific else f"on {arch} and later"
            message = f"{instruction} exists {wanted}, and this kernel is for {self.arch}."
            raise error(TypeError, message)
        self.arch = arch if is_specific else self.arch

    def truth(self, value: Value) -> Operand:
        return self.builder.number(self.apply(bool, value)).operand

    def raise_(
        self, kind: type[BaseException], *arguments: Value, can_be_caught: bool = True
    ) -> None:
        """End the current path with an exception whose message is the arguments' text."""
        builder, message = self.builder, ""
        names: list[str] = []
        operands: list[Operand] = []
        for piece in text.joined(self, arguments, " ", elides=True):
            if isinstance(piece, str):
                message += piece.replace("{", "{{").replace("}", "}}")
                continue
            number, spec = piece
            if number.dtype.kind == "f":
                wide = builder.convert(number, dtypes.float64).parts
                operands += builder.emit("reinterpret", wide, [dtypes.int64])
            else:
                operands += builder.convert(number, dtypes.int64).parts
            names.append(number.dtype.name)
            message += f"{{:{spec}}}" if spec else "{!s}"
        site = Site(kind, message, self.locations(), tuple(names))
        exceptions.throw(self, site, operands, can_be_caught)

    def require(self, condition: Operand, kind: type[Exception], *message: Any) -> None:
        """Raise at run time unless `condition` holds. The message mixes text and values."""
        parts = [part if isinstance(part, Value) else Constant(part) for part in message]
        if isinstance(condition, Literal):
            if not condition.value:
                self.raise_(kind, *parts)
                raise NeverReturns
            return
        holds, self.builder.block = self.builder.branch(condition)
        self.raise_(kind, *parts)
        self.builder.block = holds

    def check_fits(self, value: Value, dtype: DType, unless: Operand | None = None) -> None:
        """If checks are on, raise when a weak run-time integer is about to wrap into `dtype`."""
        is_weak = isinstance(value, Number) and value.weak
        if not (self.options.check and is_weak and dtype.is_integer):
            return
        assert isinstance(value, Number)
        source, number, builder = value.dtype, value.operand, self.builder
        if source.is_integer and not isinstance(number, Literal):
            least, greatest = (Literal(source, limit) for limit in dtype.limits)
            for pair, limit in (((least, number), least), ((number, greatest), greatest)):
                if source.holds(limit.value) and limit.value not in source.limits:
                    fits = builder.compute("le", *pair)
                    fits = fits if unless is None else builder.compute("or", fits, unless)
                    self.require(
                        fits, OverflowError, "The integer", value, f"does not fit {dtype}."
                    )

    def note_write(self, array: Array) -> None:
        if array.readonly:
            raise error(ValueError, f"Cannot write to this array: {array.readonly}")
        for buffer in array.buffers & self._unwritable.keys():
            raise error(ValueError, self._unwritable[buffer])
        self.written |= array.buffers
        self.writes += 1

    def forbid_writes(self, array: Array, reason: str) -> None:
        """Raise, now or later, unless nothing in the kernel can change an array."""
        is_apart = self.facts.disjoint or self.arch is None
        is_table = array.readonly and not array.buffers and array.hidden
        if not (is_table or (array.buffers and is_apart and not array.allocations)):
            raise error(ValueError, reason)
        if array.buffers & self.written:
            raise error(ValueError, reason)
        self._unwritable |= dict.fromkeys(array.buffers, reason)

    def may_overlap(self, written: Array, read: Array) -> bool:
        if read.readonly and read.hidden and not read.buffers:  # a constant table
            return False
        if written.allocations & read.allocations or written.buffers & read.buffers:
            return True
        if written.buffers and read.buffers:
            return not self.facts.disjoint or bool(read.buffers & self.written)
        return not all(each.buffers or each.allocations for each in (written, read))

    def table_as_array(self, value: Value) -> Value:
        """Turn a NumPy array that is a global or a closure value into a constant in the code."""
        if type(value) is Constant and self.follows_numba:
            value = captured.as_array(self, value)
        if not (isinstance(value, Constant) and type(value.value) in (np.ndarray, np.void)):
            return value
        if self.dialect and (found := dialects.adopted(self.dialect, value)) is not value:
            return self.call(self.apply(getattr, found, Constant("_required")), ())
        table, dtype = value.value, dtypes.resolve_element(value.value.dtype)
        if id(table) not in self._tables:
            self._tables[id(table)] = table, table.tobytes()
        [pointer] = self.builder.emit(
            "constant", [], [PointerType.GLOBAL], self._tables[id(table)][1]
        )
        return Array(
            dtype,
            Opaque(pointer),
            tuple(map(Constant, table.shape)),
            tuple(map(Constant, contiguous_strides(table.shape))),
            small=table.size < SMALL,
            name="a constant table",
            hidden=True,
            readonly="it is a constant from outside the kernel. Pass it as an argument.",
        )
