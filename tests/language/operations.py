"""Every operation on numbers, as its text in a kernel and its model."""

import cmath
import math
import operator
from typing import Any, NamedTuple

import numpy as np
from language import accuracy, models
from language.harness import BFLOAT16, ELEMENT_TYPES
from language.models import (
    as_cmath,
    as_math,
    as_numpy,
    as_power,
    as_python,
    giving,
    keeping_bools,
    kind_of,
    on_arrays,
    only_real,
    unmarked,
    weakly,
)


class Operation(NamedTuple):
    text: str
    function: Any
    # Takes `function` and the operands, and applies the rules for weak values.
    family: Any
    # Its row in the manual's table of error bounds, if it has one.
    row: str | None = None
    # The operands that are promoted together, if not all.
    meeting: slice = slice(None)

    @property
    def arity(self):
        return self.text.count("{}")


def _row(name):
    name = {"power": "pow", "float_power": "pow", "absolute": "hypot", "abs": "hypot"}.get(
        name, name
    )
    name = {"rad2deg": "degrees", "deg2rad": "radians", "square": "multiply"}.get(name, name)
    return name if (name := name.replace("arc", "a")) in accuracy.BOUNDS else None


def _call(name, arity):
    return f"{name}({', '.join(['{}'] * arity)})"


def _operators():
    symbols = "+ add,- sub,* mul,/ truediv,// floordiv,% mod,<< lshift,>> rshift,== eq,!= ne"
    for symbol, name in map(str.split, symbols.split(",")):
        row = {"*": "multiply", "/": "divide"}.get(symbol)
        yield Operation(f"{{}} {symbol} {{}}", getattr(operator, name), weakly, row)
    for symbol, name in (("<", "lt"), ("<=", "le"), (">", "gt"), (">=", "ge")):
        yield Operation(f"{{}} {symbol} {{}}", only_real(getattr(operator, name)), weakly)
    for symbol, name in (("&", "and_"), ("|", "or_"), ("^", "xor")):
        yield Operation(f"{{}} {symbol} {{}}", getattr(operator, name), keeping_bools)
    for symbol, name in (("-", "neg"), ("+", "pos"), ("~", "invert")):
        yield Operation(f"{symbol}{{}}", getattr(operator, name), weakly)
    for text in ("{} ** {}", "pow({}, {})", "jit.pow({}, {})"):
        yield Operation(text, np.power, as_power, "pow")
    yield Operation("not {}", operator.not_, as_python)


def _ufuncs():
    found = {value for value in vars(np).values() if isinstance(value, np.ufunc)}
    special = {"reciprocal": models.reciprocal, "signbit": models.by_sign(np.signbit)}
    special |= {"copysign": models.by_sign(np.copysign), "ldexp": models.ldexp}
    special |= {
        n: models.of_an_angle(getattr(np, n)) for n in ("degrees", "radians", "rad2deg", "deg2rad")
    }
    ordering = "less less_equal greater greater_equal minimum maximum fmin fmax"
    special |= {name: only_real(getattr(np, name)) for name in ordering.split()}
    for ufunc in sorted(found, key=lambda ufunc: ufunc.__name__):
        name = ufunc.__name__
        if ufunc.signature or name == "isnat":
            continue
        text = _call(f"np.{name}", ufunc.nin)
        meeting = slice({"ldexp": 1}.get(name, 0 if name.startswith("logical") else None))
        if ufunc.nout == 1:
            yield Operation(text, special.get(name, ufunc), as_numpy, _row(name), meeting)
        for n in range(ufunc.nout if ufunc.nout > 1 else 0):
            yield Operation(f"{text}[{n}]", lambda *v, u=ufunc, n=n: u(*v)[n], as_numpy)
    yield Operation("np.where({}, {}, {})", models.where, as_python, meeting=slice(1, None))
    yield Operation("np.clip({}, {}, {})", models.clip, as_python)
    yield Operation("np.angle({})", np.angle, as_numpy, "atan2")
    yield Operation("np.fix({})", np.trunc, as_numpy)


def _ours():
    for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "abs", "isnan", "isinf"):
        yield Operation(f"jit.{name}({{}})", getattr(np, name), weakly, _row(name))
    yield Operation("jit.min({}, {})", only_real(np.minimum), keeping_bools)
    yield Operation("jit.max({}, {})", only_real(np.maximum), keeping_bools)


def _casts():
    for name in ELEMENT_TYPES:
        yield Operation(
            f"jit.cast({{}}, jit.{name})", lambda x, n=name: models.astype(x, n), as_python
        )
        yield Operation(f"jit.{name}({{}})", lambda x, n=name: models.construct(x, n), as_python)


def _builtins():
    yield Operation("abs({})", abs, weakly, "hypot")
    yield Operation("bool({})", bool, as_python)
    yield Operation("int({})", models.python_int, as_python)
    yield Operation("float({})", only_real(float), as_python)
    yield Operation("complex({})", complex, as_python)
    yield Operation(
        "complex({}, {})", only_real(lambda x, y: complex(float(x), float(y))), as_python
    )
    yield Operation("min({}, {})", models.extreme(min), as_python)
    yield Operation("max({}, {})", models.extreme(max), as_python)
    yield Operation("round({})", models.whole(np.rint), as_python)
    for n in (0, 1):
        yield Operation(f"divmod({{}}, {{}})[{n}]", lambda x, y, n=n: divmod(x, y)[n], weakly)
    for digits in (-2, 0, 1, 5):
        yield Operation(
            f"round({{}}, {digits})", lambda x, n=digits: models.builtin_round(x, n), as_python
        )
        yield Operation(
            f"np.round({{}}, {digits})", lambda x, n=digits: models.numpy_round(x, n), as_python
        )
    yield Operation("{}.real", np.real, weakly)
    yield Operation("{}.imag", np.imag, weakly)
    yield Operation("{}.conjugate()", lambda x: x.conjugate(), weakly)


def _math_module():
    shared = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh
        cosh tanh asinh acosh atanh hypot pow fabs fmod copysign nextafter degrees radians"""
    for name in shared.split():
        ufunc = getattr(np, name)
        function = models.by_sign(ufunc) if name == "copysign" else ufunc
        yield Operation(_call(f"math.{name}", ufunc.nin), function, as_math, _row(name))
        if hasattr(cmath, name):
            yield Operation(f"cmath.{name}({{}})", ufunc, as_cmath, name)
    for name in ("erf", "erfc", "gamma", "lgamma"):
        function = models.in_type_of_operands(accuracy.PRECISE[name])
        yield Operation(f"math.{name}({{}})", function, as_math, name)
    for module, family in (("math", as_math), ("cmath", as_cmath)):
        for name in ("isnan", "isinf", "isfinite"):
            yield Operation(f"{module}.{name}({{}})", getattr(np, name), giving(bool, family))
    yield Operation(
        "math.isclose({}, {})", only_real(lambda *v: math.isclose(*map(float, v))), as_python
    )
    yield Operation(
        "math.remainder({}, {})", models.in_type_of_operands(accuracy.remainder), as_math
    )
    yield Operation("math.ulp({})", models.ulp, as_math)
    yield Operation("math.modf({})[0]", lambda x: np.modf(x)[0], as_math)
    yield Operation("math.frexp({})[0]", lambda x: np.frexp(x)[0], as_math)
    yield Operation("math.frexp({})[1]", lambda x: np.frexp(x)[1], giving(int, as_math))
    for name in ("floor", "ceil", "trunc"):
        yield Operation(f"math.{name}({{}})", models.whole(getattr(np, name)), as_python)
    yield Operation("math.gcd({}, {})", models.of_integers(math.gcd), as_python)
    yield Operation("math.lcm({}, {})", models.of_integers(math.lcm), as_python)
    yield Operation("math.isqrt({})", models.of_integers(math.isqrt), as_python)
    yield Operation("cmath.phase({})", np.angle, as_cmath, "atan2")
    yield Operation("cmath.polar({})[0]", np.abs, as_cmath, "hypot")


OPERATORS, CASTS = [*_operators()], [*_casts()]
OPERATIONS = [*OPERATORS, *CASTS, *_ufuncs(), *_ours(), *_builtins(), *_math_module()]


def evaluate(operation, values, call=on_arrays):
    """What a kernel should give."""

    def model(*operands):
        return operation.family(call, operation.function, *operands)

    is_brain = [type(value) is BFLOAT16.type for value in values]
    if not any(is_brain) or operation in CASTS:
        return model(*values)
    # bfloat16 promotes as float16 does, and computes in float32.
    singles = [np.float32(value) if brain else value for value, brain in zip(values, is_brain)]
    halves = [np.float16(1) if brain else value for value, brain in zip(values, is_brain)]
    meeting = range(len(values))[operation.meeting]
    met = [halves[n] for n in meeting]
    if operation.function is models.clip:
        met[0] = np.array(unmarked(met[0]))[()]
    if operation.family is as_math:
        met = [value if kind_of(value) == "f" else 1.0 for value in met]
    has_half = any(type(values[n]) is np.float16 for n in meeting)
    stays = any(is_brain[n] for n in meeting) and not has_half
    if operation.text.startswith(("complex", "cmath", "math.isclose", "np.float_power")):
        stays = False
    if not (stays and np.result_type(*map(unmarked, met)) == np.float16):
        return model(*singles)
    for n in meeting:
        singles[n] = np.float32(models.astype(values[n], "bfloat16"))
    if any(name in operation.text for name in ("nextafter", "spacing", "ulp", "round({}, ")):
        return _stepwise(operation, [models.astype(value, "bfloat16") for value in singles])
    result = model(*singles)
    return BFLOAT16.type(result) if type(result) is np.float32 else result


def _stepwise(operation, values):
    """The operations whose result on bfloat16 is not float32's, rounded."""
    x = values[0]
    if "nextafter" in operation.text:
        return np.nextafter(*values)
    if "spacing" in operation.text:
        return np.spacing(x)
    if "ulp" in operation.text:
        return BFLOAT16.type(max(models.ulp(np.float32(x)) * 2**16, 2.0**-133) if x == x else x)
    digits = int(operation.text.rstrip(")").rpartition(" ")[2])
    power = BFLOAT16.type(10.0 ** abs(digits))
    return np.rint(x * power) / power if digits >= 0 else np.rint(x / power) * power
