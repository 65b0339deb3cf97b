"""Random integer programs, as source text that both Python and the compiler can run."""

import random

import numpy as np

LENGTH = 7
# Around the places where the range analysis changes its mind.
LIMITS = [0, 1, 2**15, 2**30, 2**31, 2**32, 2**33]
ARGUMENTS = sorted({s * limit + d for limit in LIMITS for s in (1, -1) for d in (-2, -1, 0, 1, 5)})


class Wrapping(int):
    """A Python integer with int64's arithmetic, as a kernel's weak integers have."""

    def __new__(cls, value):
        return super().__new__(cls, (int(value) + 2**63) % 2**64 - 2**63)

    def __neg__(self):
        return Wrapping(-int(self))

    def __invert__(self):
        return Wrapping(~int(self))

    def __abs__(self):
        return Wrapping(abs(int(self)))


def _define(name):
    def apply(x, y):
        with np.errstate(all="ignore"):
            return Wrapping(getattr(np.int64(int(x)), f"__{name}__")(np.int64(int(y))))

    setattr(Wrapping, f"__{name}__", apply)
    setattr(Wrapping, f"__r{name}__", lambda y, x: apply(x, y))


for _name in ("add", "sub", "mul", "floordiv", "mod", "lshift", "rshift", "and", "or", "xor"):
    _define(_name)


class Writer:
    """Writes `kernel(out, table, a, b, c)`. It mixes each result into `out`, so all of them count.

    `number(x)` must be `int(jit.int64(x))` in a kernel, which keeps constants within 64 bits, and
    `Wrapping` in Python.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.variables = ["a", "b", "c"]
        self.counters = []
        self.functions = []
        self.names = 0
        self.leaving = "return"

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def leaf(self):
        choose = self.random.choice
        if self.random.random() < 0.65:
            return choose(self.variables + self.counters * 2)
        return f"number({choose([choose(ARGUMENTS), *range(-3, 9), 31, 32, 255])})"

    def expression(self, depth=2):
        if depth == 0 or self.random.random() < 0.15:
            return self.leaf()
        choose = self.random.choice
        x, y = self.expression(depth - 1), self.expression(depth - 1)
        narrow = choose(["int8", "uint8", "int16", "int32", "uint32", "uint64"])
        forms = [
            *(
                f"{x} {symbol} {y}"
                for symbol in ("+", "+", "-", "-", "*", "//", "%", "&", "|", "^")
            ),
            f"{x} {choose(['<<', '>>'])} {choose([y, f'({y} & 7)', '1', '30', '31', '33'])}",
            f"{x} {choose(['%', '//', '&'])} {choose([2, 7, 1024, 2**30, 2**31 - 1, 2**31, -3])}",
            f"{choose(['min', 'max'])}({x}, {y})",
            f"{choose(['-', '~', 'abs'])}({x})",
            f"{x} if {self.condition(depth - 1)} else {y}",
            f"{x} {choose(['and', 'or'])} {y}",
            f"number(table[{x} % {2 * LENGTH} - {LENGTH}])",
            f"number(jit.cast(int({x}), jit.{narrow}))",
            f"number(jit.cast(int({x}), jit.{narrow})"
            f" {choose(['+', '-', '*', '//', '%', '>>', '<'])} jit.cast(int({y}), jit.{narrow}))",
            *(f"{function}({x})" for function in self.functions * 2),
        ]
        return f"number({choose(forms)})"

    def condition(self, depth=1):
        choose = self.random.choice
        x, y = self.expression(depth), self.expression(0)
        simple = f"{x} {choose(['<', '<=', '>', '>=', '==', '!='])} {y}"
        if depth == 0 or self.random.random() < 0.5:
            return simple
        other = self.condition(depth - 1)
        return choose(
            [
                f"{simple} {choose(['and', 'or'])} {other}",
                f"({simple}) {choose('&|^')} ({other})",
                f"not {simple}",
                f"{self.leaf()} <= {simple}",
                f"{x} in ({y}, 1, 2)",
            ]
        )

    def record(self):
        slot = self.random.randrange(8)
        return [f"out[{slot}] = number(out[{slot}]) * 31 + {self.expression()}"]

    def assignment(self):
        first, second = self.random.sample(self.variables, 2)
        return self.random.choice(
            [
                [f"{first} = {self.expression()}"],
                [f"{first} {self.random.choice('+-*^')}= {self.expression(1)}"],
                [f"{first}, {second} = {second}, {self.random.choice([first, self.expression()])}"],
                [f"{first} = {self.leaf()} + ({second} := {self.expression(1)})"],
            ]
        )

    def guarded_read(self):
        index = self.random.choice(self.variables + self.counters)
        low = self.random.choice([0, -1, -LENGTH])
        return [f"if {low} <= {index} < len(table):", f"    out[8] ^= table[{index}]"]

    def branch(self, depth, in_loop):
        lines = [f"if {self.condition()}:", *self.block(depth, in_loop)]
        if self.random.random() < 0.3:
            lines += [f"elif {self.condition()}:", *self.block(depth, in_loop)]
        if self.random.random() < 0.5:
            lines += ["else:", *self.block(depth, in_loop)]
        return lines

    def loop(self, depth, in_loop):
        choose, counter = self.random.choice, self.name("i")
        start, step = self.expression(1), choose([1, 1, 2, -1, -3, 2**29, 2**31])
        first, count = self.name("s"), f"{self.leaf()} % 4"
        steps = choose([f"{step}", f"{step} * ({self.leaf()} % 2 * 2 - 1)"])
        iterable = choose(
            [
                f"range({choose([0, 1, 3, 18])})",
                f"range({count})",
                f"range({first}, {first} + ({count}) * {step}, {steps})",
                f"reversed(range({first}, {first} + {count}))",
                f"({self.leaf()}, {self.leaf()})",
                f"table[{self.leaf()} % 9 - 4 :: {choose([2, -3])}]",
            ]
        )
        advance = f"    {counter} += 1"
        head = choose(
            [
                *[[f"{first} = {start} >> 8", f"for {counter} in {iterable}:"]] * 4,
                [f"{counter} = 0", f"while {counter} < {count} and {self.condition(0)}:", advance],
                [f"{counter} = 0", f"while {counter} < 3:", advance],
                [
                    f"{counter} = 0",
                    "while True:",
                    advance,
                    f"    if {counter} > 2:",
                    "        break",
                ],
            ]
        )
        self.counters.append(counter)
        lines = [*head, f"    {counter} = number({counter})", *self.block(depth, True)]
        self.counters.pop()
        return lines + (["else:", *self.block(0, in_loop)] if self.random.random() < 0.2 else [])

    def closure(self, depth):
        name, parameter = self.name("f"), self.name("p")
        self.counters, outer = [parameter], self.counters
        body = [*self.block(depth, False), f"    return {self.expression(1)}"]
        self.counters = outer
        self.functions.append(name)
        return [f"def {name}({parameter}):", f"    nonlocal {', '.join(self.variables)}", *body]

    def block(self, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            kinds = [self.record, self.assignment] * 2 + [self.guarded_read]
            if depth:
                kinds += [lambda: self.branch(depth - 1, in_loop)] * 2
                kinds += [lambda: self.loop(depth - 1, in_loop)] * 2
            lines += self.random.choice(kinds)()
        if self.random.random() < (0.5 if in_loop else 0.1):
            ways = ["break", "continue"] * 3 * in_loop + [self.leaving]
            way = self.random.choice(ways)
            lines += self.random.choice([[way], *[[f"if {self.condition(0)}:", f"    {way}"]] * 3])
        return [f"    {line}" for line in lines]

    def program(self, depth):
        lines = ["def kernel(out, table, a, b, c):"]
        self.leaving = "return a"
        for _ in range(self.random.choice([0, 0, 1, 2]) if depth > 1 else 0):
            lines += [f"    {line}" for line in self.closure(1)]
        self.leaving = "return"
        for _ in range(2):
            lines += [f"    {line}" for line in self.loop(depth - 1, False)]
            lines += [f"    {line}" for line in self.branch(depth - 1, False)]
        return "\n".join([*lines, "    out[9], out[10], out[11] = a, b, c"])
