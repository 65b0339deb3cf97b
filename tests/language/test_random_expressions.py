"""Random expressions give NumPy's values and dtypes, or are refused as NumPy refuses them.

The kernel stores every node of each tree, and a node is checked against NumPy applied to the
kernel's own operands. So one rounding error cannot grow into another, and nothing exact needs a
tolerance.
"""

import numpy as np
import pytest
from language import accuracy
from language.expressions import COLUMNS, NAMES, Generator, interesting_values
from language.harness import ELEMENT_TYPES, define, quietly
from language.models import Unspecified, is_same, is_weak, on_scalars
from language.operations import evaluate
from oracle import EFFORT

import numbajit as jit
from numbajit.config import Options
from numbajit.kernels import threads
from numbajit.primitives.internal import compile_time, dtype_of
from numbajit.primitives.internal import is_weak as is_weak_in_kernel

BATCHES, EXPRESSIONS, ELEMENTS = 4 * EFFORT, 50, 128
MOST_REFUSALS = 12
PARAMETERS = f"results, arguments, {', '.join(f'{name}_in' for name in ELEMENT_TYPES)}"
PICKS_A_ZERO = "jit.min", "jit.max", "minimum", "maximum", "fmin", "fmax", "clip", "nextafter"


def record(results, row, i, value):
    integers, floats, types = results
    if dtype_of(value).kind in "biu":
        integers[row, i] = jit.cast(value, jit.int64)
    else:
        floats[row, i] = value
    if i == 0:
        types[row] = type_code(dtype_of(value), is_weak_in_kernel(value))


@compile_time
def type_code(dtype, weak):
    return 2 * ELEMENT_TYPES.index(dtype.name) + weak


class Batch:
    def __init__(self, device, seed, arguments):
        self.device, self.arguments, rng = device, arguments, np.random.default_rng(seed)
        self.inputs = [
            device.put(interesting_values(rng, name, COLUMNS * ELEMENTS).reshape(COLUMNS, -1))
            for name in ELEMENT_TYPES
        ]

    def run(self, lines, rows):
        source = f"def kernel({PARAMETERS}):\n    i = jit.thread_id()\n    " + "\n    ".join(lines)
        shapes = ((rows, ELEMENTS), "int64"), ((rows, ELEMENTS), "complex128"), (rows, "int64")
        results = tuple(self.device.zeros(*shape) for shape in shapes)
        kernel = jit.rawkernel(define(source, record=record, **NAMES))
        kernel[ELEMENTS // 32, 32](results, self.arguments, *self.inputs)
        return [*map(self.device.get, results)]

    def values(self, trees):
        """Each node's value in each element, by the node's text."""
        nodes = {node.text: node for tree in trees for node in tree.walk()}
        names, lines = {text: f"v{row}" for row, text in enumerate(nodes)}, []
        for row, node in enumerate(nodes.values()):
            operands = [names[operand.text] for operand in node.operands]
            code = node.operation.text.format(*operands) if operands else node.text
            lines.append(f"v{row} = {code}")
            if not is_too_wide(node):
                lines.append(f"record(results, {row}, i, v{row})")
        integers, floats, types = self.run(lines, len(nodes))
        found = {}
        for row, (text, node) in enumerate(nodes.items()):
            name = ELEMENT_TYPES[types[row] // 2]
            column = floats[row] if "complex" in name else floats[row].real
            column = (column if "float" in name or "complex" in name else integers[row]).astype(
                name
            )
            found[text] = column.tolist() if types[row] % 2 else [*column]
            if is_too_wide(node):
                found[text] = [node.sample] * ELEMENTS
        return nodes.values(), found

    def failures(self, trees):
        try:
            nodes, found = self.values(trees)
        except Exception as problem:
            if len(trees) == 1:
                return [f"{trees[0].text} raised {problem!r}"]
            halves = trees[: len(trees) // 2], trees[len(trees) // 2 :]
            return [line for half in halves for line in self.failures(half)] or [repr(problem)]
        reports = (self.compare(node, found) for node in nodes if node.operands)
        return [report for report in reports if report]

    def compare(self, node, found):
        wrong = []
        for actual, *values in zip(*(found[n.text] for n in (node, *node.operands))):
            marked = [operand.marked(value) for operand, value in zip(node.operands, values)]
            try:
                expected = evaluate(node.operation, marked)
                if not agrees(node, marked, actual, expected, self.device.is_gpu):
                    wrong.append(f"{values} gave {show(actual)}, expected {show(expected)}")
            except Unspecified:
                continue
        examples = "".join(f"\n    {line}" for line in [*dict.fromkeys(wrong)][:3])
        return wrong and f"{node.text} is wrong in {len(wrong)} elements:{examples}"

    def accepted(self, text):
        try:
            self.run([f"record(results, 0, i, {text})"], 1)
        except jit.Error as problem:
            return [] if "line 3" in str(problem) else [f"{text} names no line: {problem}"]
        except Exception as problem:
            return [f"{text} raised {problem!r}"]
        return [f"{text} runs, but NumPy refuses it"]


def is_too_wide(node):
    return type(node.sample) is int and not -(2**63) <= node.sample < 2**63


def show(value):
    return f"{type(value).__name__}({value})"


def agrees(node, values, actual, expected, is_gpu):
    operation = node.operation
    if type(actual) is not type(expected):
        return False
    if is_same(actual, expected, any(name in operation.text for name in PICKS_A_ZERO)):
        return True
    # NumPy's loops and its scalars differ in fused products, and in shortcuts for powers.
    if is_same(actual, evaluate(operation, values, on_scalars)):
        return True
    if is_weak(actual):
        actual, expected = np.array(actual)[()], np.array(expected)[()]
    return operation.row and is_within_bound(node, values, actual, expected, is_gpu)


def is_within_bound(node, values, actual, expected, is_gpu):
    row, dtype = node.operation.row, expected.dtype
    if dtype.kind in "biu":
        return False
    if len(values) == 1 and row in ("hypot", "atan2"):  # of a number's two parts
        values = (values[0].imag, values[0].real)
    operands = [accuracy.widened(dtype.type(value)) for value in values]
    if row == "multiply" and len(operands) == 1:
        operands *= 2
    has_shortcut = node.operation.function is np.power and not node.text.startswith("(math")
    exponent = operands[-1] if node.operands[-1].is_constant else None
    if row == "pow" and (has_shortcut or dtype.kind == "c") and exponent in (3, 4):
        row, operands = f"x ** {int(operands[1].real)}", operands[:1]
    if has_shortcut and exponent == 0.5 and dtype.kind != "c":
        row, operands = "sqrt", operands[:1]
    precise = accuracy.rounded(accuracy.PRECISE[row](*operands), dtype)
    is_power = row == "pow" or "**" in row
    if is_power and dtype.kind == "c" and not np.isfinite([*operands, expected, precise]).all():
        raise Unspecified("special values of a complex power")
    # Where a complex formula overflows on the way, NumPy's own result is the one to match.
    references = [precise, expected] if dtype.kind == "c" else [precise]
    error = min(accuracy.distance(row, operands, actual, wanted) for wanted in references)
    return error <= accuracy.bound(row, operands, dtype, is_gpu)


@pytest.mark.parametrize("seed", range(BATCHES))
def test_random_expressions(device, monkeypatch, seed):
    # As in `elementwise`, whose schedule would compile each expression several times over.
    monkeypatch.setattr(threads, "kernel_options", lambda *options: Options(*options))

    def failures():
        generator = Generator(seed)
        trees = [generator.expression(seed * EXPRESSIONS + n) for n in range(EXPRESSIONS)]
        batch = Batch(device, seed, generator.arguments)
        refused = generator.refused[:: 1 + len(generator.refused) // MOST_REFUSALS]
        return batch.failures(trees) + [line for text in refused for line in batch.accepted(text)]

    if found := quietly(failures):
        pytest.fail("\n".join(found), pytrace=False)
