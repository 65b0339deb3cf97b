"""Random expression trees over every operation, type and kind of operand."""

import cmath
import math
import random
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from language.harness import ELEMENT_TYPES, edges
from language.models import REFUSALS, Literal, Unspecified, is_weak, kind_of
from language.operations import OPERATIONS, OPERATORS, evaluate

import numbajit as jit

COLUMNS = 3
_INTEGERS = [0, 1, -1, 2, 3, 4, -2, 7, 8, 31, 33, 64, -65, 127, 128, 255, 300, -129, 70000]
_WIDE_INTEGERS = [2**31, -(2**31) - 1, 2**32, 2**53 + 1, 2**63 - 1, -(2**63)]
_BEYOND_INT64 = [2**63, 2**64 - 1, 2**64, -(10**30)]
_FLOATS = [0.0, -0.0, 0.5, 1.0, -1.0, 2.0, 3.0, 0.1, -2.5, 1e-10, 7e4, 1e60, -math.inf, math.nan]
_PYTHON_NUMBERS = {
    bool: [False, True],
    int: _INTEGERS + _WIDE_INTEGERS,
    float: _FLOATS,
    complex: [0j, 1j, 2 + 0j, -0.5 + 0.25j, 3 - 4j],
}
_HELD_AS = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
_BY_TEXT = {operation.text: operation for operation in OPERATIONS}
NAMES = {"jit": jit, "np": np, "math": math, "cmath": cmath, "inf": math.inf, "nan": math.nan}


class Node(NamedTuple):
    """An operation, or a leaf. `sample` has the node's type, and its value if that is constant."""

    text: str
    sample: Any
    is_constant: bool = False
    operation: Any = None
    operands: tuple = ()

    def walk(self):
        """Every node, operands first."""
        for operand in self.operands:
            yield from operand.walk()
        yield self

    def marked(self, value):
        return Literal(value) if self.is_constant and type(value) is int else value


class Refused(Exception):
    """NumPy refuses the expression, which is the argument."""


def interesting_values(rng, name, count):
    """Edge values, mixed with ordinary ones and with some of any magnitude."""
    dtype = np.dtype(name)
    if dtype.kind == "c":
        values = np.empty(count, dtype)
        part = values.real.dtype.name
        values.real, values.imag = (interesting_values(rng, part, count) for _ in range(2))
        return values
    special = edges(name)
    if dtype.kind == "b":
        return rng.choice(special, count)
    if "float" in name:
        limits = ml_dtypes.finfo(dtype)
        more = [0.5, -0.5, 1.5, 2, -2, 3, -limits.max, limits.smallest_subnormal, 2.0**31, 2.0**63]
        special = np.concatenate([special, np.array(more).astype(dtype)])
    anything = rng.integers(0, 256, count * dtype.itemsize, "uint8").view(dtype)
    anything[anything != anything] = special[-1]  # libraries differ on signalling NaNs
    ordinary = rng.normal(size=count) * rng.choice([1, 5, 50], count)
    ordinary = ordinary.astype(dtype if "float" in name else "int64").astype(dtype)
    sources = np.stack([rng.choice(special, count), ordinary, anything])
    return sources[rng.choice(3, count, p=[0.55, 0.3, 0.15]), np.arange(count)]


def _source(value):
    if isinstance(value, complex):
        return f"complex({value.real!r}, {value.imag!r})"
    return f"({value!r})"


class Generator:
    """Leaves read `<dtype>_in[column, i]`, or `arguments[n]`, which are Python numbers."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        kinds = [bool, int, int, int, float, float, complex]
        self.arguments = tuple(self.random.choice(_PYTHON_NUMBERS[kind]) for kind in kinds)
        self.refused = []

    def expression(self, number):
        """The operations take turns at the root. Each number has a seed of its own."""
        self.random.seed(number)
        return self._apply(OPERATIONS[number % len(OPERATIONS)], self.random.choice([0, 1, 1, 2]))

    def _apply(self, operation, depth):
        while True:
            operands = [self._operand(depth) for _ in range(operation.arity)]
            if operation in OPERATORS and len(operands) == 2 and self.random.random() < 0.05:
                if not is_weak(operands[0].sample) and kind_of(operands[0].sample) != "b":
                    operands[1] = constant(self.random.choice(_BEYOND_INT64))
            try:
                return combine(operation, operands)
            except Refused as refusal:
                self.refused.append(refusal.args[0])
            except Unspecified:
                continue

    def _operand(self, depth):
        if depth and self.random.random() < 0.6:
            choices = self.random.choice([OPERATORS, OPERATIONS])
            return self._apply(self.random.choice(choices), depth - 1)
        choose, column = self.random.choice, self.random.randrange(COLUMNS)
        name, kind = choose(ELEMENT_TYPES), choose([bool, int, int, int, float, float, complex])
        match choose(["element"] * 12 + ["literal"] * 3 + ["weak"] * 2 + ["argument", "typed"]):
            case "element":
                return element(name, column)
            case "literal":
                return constant(choose(_PYTHON_NUMBERS[kind]))
            case "weak":
                return weak_element(kind, column)
            case "argument":
                position = self.random.randrange(len(self.arguments))
                return Node(f"arguments[{position}]", type(self.arguments[position])(1))
        value = choose(edges(name))
        return Node(f"jit.{name}({_source(value.item())})", value, is_constant=True)


def constant(value):
    return Node(_source(value), value, is_constant=True)


def element(name, column):
    return Node(f"{name}_in[{column}, i]", np.dtype(name).type(1))


def weak_element(kind, column):
    return Node(f"{kind.__name__}({_HELD_AS[kind]}_in[{column}, i])", kind(1))


def _without_raising(operation, operands):
    """An exception would end the thread, so integer exponents and radicands are kept from 0 up."""
    last = operands[-1]
    can_raise = operation.row == "pow" or "isqrt" in operation.text
    are_integers = all(kind_of(operand.sample) in "biu" for operand in operands)
    if can_raise and are_integers and kind_of(last.sample) == "i" and not last.is_constant:
        # A weak one must also stay positive when it wraps.
        text, limit = ("{} & {}", 127) if is_weak(last.sample) else ("max({}, {})", 0)
        return [*operands[:-1], combine(_BY_TEXT[text], [last, constant(limit)])]
    return operands


def combine(operation, operands):
    operands = _without_raising(operation, operands)
    text = f"({operation.text.format(*(operand.text for operand in operands))})"
    is_constant = all(operand.is_constant for operand in operands)
    if is_constant and not operation.text.startswith("np."):
        samples = [operand.sample for operand in operands]
        if all(map(is_weak, samples)) or not all(
            abs(complex(sample)) < 2**63 for sample in samples
        ):
            raise Unspecified("Python itself computes this, with integers of any width")
    try:
        sample = evaluate(operation, [operand.marked(operand.sample) for operand in operands])
    except REFUSALS:
        raise Refused(text) from None
    return Node(
        text, sample if is_constant else type(sample)(1), is_constant, operation, (*operands,)
    )
