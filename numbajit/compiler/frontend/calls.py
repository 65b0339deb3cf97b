"""Decides what a call in a kernel means."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from numbajit import dtypes
from numbajit.cache.origins import package_of
from numbajit.compiler.frontend import (
    bytecode,
    dialect_calls,
    dialects,
    factories,
    records,
    staging,
    variants,
)
from numbajit.compiler.frontend.statements import is_exception_class
from numbajit.compiler.frontend.values import (
    UNKNOWN,
    Constant,
    Function,
    Partial,
    StubResult,
    Tuple,
    Value,
    constant,
    describe,
    is_record,
    known,
    tuple_kind,
)
from numbajit.compiler.numba_bridge import boundary, foreign
from numbajit.compiler.numba_bridge.interpreter import bare_function
from numbajit.compiler.numba_bridge.registrations import has_numba_overload
from numbajit.errors import Error, error, is_ours, plural
from numbajit.primitives.base import OVERLOADS, DeviceFunction, Primitive, bind
from numbajit.primitives.control import UNROLL_ATTRIBUTE
from numbajit.primitives.derivatives import DIFFERENTIATING, HasOwnDerivative
from numbajit.primitives.internal import COMPILE_TIME_FUNCTIONS
from numbajit.primitives.numba_calls import call_as_numba, njit_parts
from numbajit.primitives.overloads import users_overloads
from numbajit.primitives.records import INTERCEPTOR, STAGED_FUNCTIONS, Deferred, Record

if TYPE_CHECKING:
    from numbajit.compiler.frontend.evaluator import Evaluator

Macro = TypeVar("Macro", bound=Callable[..., Value])
Keywords = Mapping[str, Value]

_MACROS: dict[Any, Callable[..., Value]] = {}
_NUMBA_RULES: dict[Any, Callable[..., Value]] = {}
_WHEN_DIFFERENTIATED: dict[Any, Callable[..., Any]] = {}
_ARRAY_LIBRARIES = ("numpy", "cupy", "torch", "jax", "scipy")
# What calling a dtype means, and a ufunc of CuPy's; `language` says.
CALL_DTYPE, CALL_UFUNC = object(), object()
# And what converting a time means, and an operator or a ufunc on arrays.
CONVERT_TIME, ON_ARRAYS = object(), object()
_signature: Any = functools.lru_cache(maxsize=1024)(inspect.signature)


def macro(*functions: Any) -> Callable[[Macro], Macro]:
    """Define calls of `functions`, in our kernels only, by a function of the evaluator and values.

    Python's own operators and builtins are macros, so that no other Numba code is affected.
    """

    def register(definition: Macro) -> Macro:
        _MACROS.update(dict.fromkeys(functions, definition))
        return definition

    return register


def numba_rule(*functions: Any) -> Callable[[Macro], Macro]:
    """Wrap macros for the code that has Numba's types. The rule gets the macro first."""

    def register(rule: Macro) -> Macro:
        _NUMBA_RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def when_differentiated(function: Any) -> Callable[[Macro], Macro]:
    """Replace a function, in code that is differentiated, by one that gets the original first."""

    def register(replacement: Macro) -> Macro:
        _WHEN_DIFFERENTIATED[function] = replacement
        return replacement

    return register


def builtin(definition: Callable[..., Value]) -> Callable[..., Any]:
    """Declare a macro that the language's own Python calls by name, without the evaluator."""
    _MACROS[definition] = definition
    return definition


def call(
    evaluator: Evaluator, callee: Value, arguments: Sequence[Value], keywords: Keywords
) -> Value:
    if isinstance(callee, Function):
        return evaluator.inline(callee, _parameter_values(callee, arguments, keywords))
    if isinstance(callee, Partial):
        return call(evaluator, callee.function, [*callee.arguments, *arguments], keywords)
    if is_record(callee):
        return records.call(evaluator, callee, arguments, keywords)
    if isinstance(callee, Constant) and (callable(callee.value) or dtypes.find(callee.value)):
        if evaluator.options.mode != "numpy" and _may_be_factory(evaluator, callee.value):
            given = callee.value, arguments, keywords
            compile_call = functools.partial(call_object, evaluator, *given)
            return factories.compiled_or_run(evaluator, compile_call, *given)
        return call_object(evaluator, callee.value, arguments, keywords)
    raise error(TypeError, f"Cannot call {describe(callee)}: it is not a function.")


def _may_be_factory(evaluator: Evaluator, target: Any) -> bool:
    function = getattr(target, "__wrapped__", target)  # as under `functools.cache`
    is_plain = isinstance(function, FunctionType) and not isinstance(target, DeviceFunction)
    is_plain = is_plain and not isinstance(target, HasOwnDerivative)
    return is_plain and evaluator.in_user_code and not is_ours(function.__code__.co_filename)


def call_object(
    evaluator: Evaluator, target: Any, arguments: Sequence[Value], keywords: Keywords
) -> Value:
    if evaluator.dialect:
        return dialect_calls.call(evaluator, target, arguments, keywords, _call_object)
    return _call_object(evaluator, target, arguments, keywords)


def _may_be_replaced(target: Any) -> bool:
    """Whether the user's overload of a function comes first.

    Operators are translated into the ufuncs of elements, so those keep their meaning. `ord` is
    built in only for a constant, so an overload may do more.
    """
    if isinstance(target, np.ufunc):
        return target.signature is not None
    return target is ord or package_of(target) == "numpy"


def _call_object(
    evaluator: Evaluator, target: Any, arguments: Sequence[Value], keywords: Keywords
) -> Value:
    hashable = type(target).__hash__ is not None
    arguments = variants.as_needed_by(evaluator, target, arguments)
    intercept: Any = evaluator.ambient.get(INTERCEPTOR)
    if intercept and hashable and (result := intercept.value(target, arguments, keywords)):
        return result
    is_users = hashable and target in OVERLOADS and evaluator.in_user_code
    is_users = is_users and bool(users_overloads(target))
    is_built_in = hashable and not (is_users and _may_be_replaced(target))
    if evaluator.dialect:
        arguments = dialects.with_literals(evaluator, target, arguments)
    elif is_built_in and not keywords and records.is_array_operation(target, arguments):
        if target is operator.matmul or target is np.matmul:
            return _expand(_MACROS[np.matmul], evaluator, arguments, {})
        return _expand(_MACROS[ON_ARRAYS], evaluator, [Constant(target), *arguments], {})
    is_on_record = hashable and any(map(is_record, arguments))
    if is_on_record and (result := records.call_on(evaluator, target, arguments, keywords)):
        return result
    if evaluator.dialect and hashable:
        arguments = dialects.as_needed_by(evaluator, target, arguments)
    if DIFFERENTIATING in evaluator.ambient and hashable and target in _WHEN_DIFFERENTIATED:
        replacement = _WHEN_DIFFERENTIATED[target]
        return call_object(evaluator, replacement, [Constant(target), *arguments], keywords)
    if is_built_in and (definition := _MACROS.get(target)):
        if is_users:
            message = f"{name_of(target)}() is built into kernels, so its overload cannot be used."
            raise error(TypeError, f"{message} Overload a function of your own.")
        try:
            if evaluator.follows_numba:
                return _expand(definition, evaluator, arguments, keywords, _NUMBA_RULES.get(target))
            return definition(evaluator, *arguments, **keywords)
        except TypeError as problem:
            inner = problem.__traceback__ and problem.__traceback__.tb_next
            if inner and (inner.tb_next or inner.tb_frame.f_code is not _expand.__code__):
                raise
            if isinstance(target, Primitive):
                bind(target.__name__, inspect.signature(target), arguments, keywords)
            reason = str(problem).partition("() ")[2]
            if "positional argument" in reason:
                reason = f"cannot take {plural(len(arguments), 'positional argument')} in a kernel"
            raise error(TypeError, f"{name_of(target)}() {reason}.") from None
    if hashable and target in OVERLOADS:
        definitions = [(each, each in foreign.PREFER_LITERAL) for each in OVERLOADS[target][::-1]]
        return call_overload(evaluator, name_of(target), definitions, arguments, keywords)
    if isinstance(target, foreign.Intrinsic):
        return foreign.call_intrinsic(evaluator, target, arguments, keywords)
    if isinstance(target, DeviceFunction | HasOwnDerivative):
        if (function := target.in_kernel()) is None:
            raise error(
                TypeError,
                f"A kernel cannot call {target.__name__}, which launches a kernel of its own. "
                "Call a plain function, or one decorated with @jit.rawkernel(device=True).",
            )
        return call(evaluator, function_value(function), arguments, keywords)
    if evaluator.follows_numba and (parts := njit_parts(target)):
        is_inlined = getattr(target, "targetoptions", {}).get("inline") == "always"
        helper = [*map(constant, parts), Tuple(tuple(arguments)), Constant(is_inlined)]
        return call_object(evaluator, call_as_numba, helper, keywords)
    if isinstance(target, functools.partial):
        given = {name: constant(value) for name, value in target.keywords.items()}
        leading = map(constant, target.args)
        return call(evaluator, constant(target.func), [*leading, *arguments], {**given, **keywords})
    if isinstance(target, FunctionType):
        return _call_python(evaluator, target, arguments, keywords)
    return _call_other(evaluator, target, arguments, keywords)


def _expand(
    definition: Callable[..., Value],
    evaluator: Evaluator,
    arguments: Sequence[Value],
    keywords: Keywords,
    rule: Callable[..., Value] | None = None,
) -> Value:
    """Run a macro. Numba's rules are for the user's own calls, and not for a macro's steps."""
    if not evaluator.follows_numba or (frame := evaluator.frames[-1]).is_in_macro:
        return definition(evaluator, *arguments, **keywords)
    frame.is_in_macro = True
    try:
        wrapped = functools.partial(rule, definition) if rule else definition
        return wrapped(evaluator, *arguments, **keywords)
    finally:
        frame.is_in_macro = False


def _call_python(
    evaluator: Evaluator, function: FunctionType, arguments: Sequence[Value], keywords: Keywords
) -> Value:
    if function in COMPILE_TIME_FUNCTIONS:
        return constant(function(*map(known, arguments)))
    if function in STAGED_FUNCTIONS:
        bind(function.__name__, _signature(function), arguments, keywords)
        return staging.run(evaluator, function, arguments, keywords)
    package = (function.__module__ or "").partition(".")[0]
    if package in _ARRAY_LIBRARIES or function.__module__ == "numba.cuda.stubs":
        raise foreign.unsupported(function)
    if package != "numbajit" and has_numba_overload(function):
        return foreign.call(evaluator, function, arguments, keywords)
    # Numba's own functions, and any stub, may have a meaning in a registry that is not loaded yet.
    is_stub = package != "numbajit" and bytecode.is_empty(function.__code__)
    if (is_stub or package == "numba") and foreign.function_type_of(function):
        return foreign.call(evaluator, function, arguments, keywords)
    if is_stub and package == "numba":
        raise foreign.unsupported(function)
    result = call(evaluator, function_value(function), arguments, keywords)
    is_meant = not is_stub or bytecode.says_return(function.__code__)
    return result if is_meant else StubResult(None, function.__name__)


def _call_other(
    evaluator: Evaluator, target: Any, arguments: Sequence[Value], keywords: Keywords
) -> Value:
    if isinstance(target, Deferred):
        return staging.run(evaluator, target, arguments, keywords)
    if isinstance(target, type) and issubclass(target, Record):
        bound = bind(target.__name__, _signature(target), arguments, keywords)
        if target._is_staged:
            return staging.run(evaluator, target, arguments, keywords)
        return records.make(target, bound)
    if is_exception_class(target):
        return Partial(Constant(target), tuple(arguments))
    if isinstance(target, type) and issubclass(target, tuple) and hasattr(target, "_fields"):
        return _make_named_tuple(target, arguments, keywords)
    if type(target).__name__ == "ufunc":
        return call_object(evaluator, CALL_UFUNC, [Constant(target), *arguments], keywords)
    if dtype := dtypes.find(target):
        return call_object(evaluator, CALL_DTYPE, [Constant(dtype), *arguments], keywords)
    if (getattr(target, "__module__", None) or "").partition(".")[0] in (
        *_ARRAY_LIBRARIES,
        "builtins",
    ):
        raise foreign.unsupported(target)
    return foreign.call(evaluator, target, arguments, keywords)


def _make_named_tuple(kind: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
    declared = next(base for base in kind.__mro__ if "_fields" in vars(base))
    if kind.__new__ is not declared.__new__ or kind.__init__ is not tuple.__init__:
        raise error(
            TypeError,
            f"Kernels do not run the methods of a tuple, and {kind.__name__} has a constructor of "
            "its own. Use a NamedTuple without it, and write a function instead.",
        )
    values = _parameter_values(function_value(kind.__new__), [Constant(kind), *arguments], keywords)
    return Tuple(tuple(values[1:]), tuple_kind(kind))


def call_overload(
    evaluator: Evaluator,
    name: str,
    definitions: Sequence[tuple[FunctionType, bool]],
    arguments: Sequence[Value],
    keywords: Keywords,
) -> Value:
    """Call the first implementation that a definition gives. Each has its `prefer_literal`."""
    refusals = []
    for definition, prefer_literal in definitions:
        try:
            if keywords or not arguments or len(arguments) != definition.__code__.co_argcount:
                bind(name, _signature(definition), arguments, keywords)
        except Error as refusal:  # an older definition may take these arguments
            refusals.append(refusal)
            continue
        for literally in (prefer_literal, not prefer_literal):
            types = [boundary.numba_type(value, literally) for value in arguments]
            named = {key: boundary.numba_type(value, literally) for key, value in keywords.items()}
            with foreign.plain_errors(name):
                implementation = definition(*types, **named)
            if isinstance(implementation, FunctionType | Primitive):
                return call(evaluator, function_value(implementation), arguments, keywords)
            if implementation is not None:
                raise error(
                    TypeError,
                    f"The overload of {name} must return a Python function or None, got "
                    f"{type(implementation).__name__}. Wrap it, as in lambda x: ...",
                )
    if len(refusals) == len(definitions):
        raise refusals[0]
    raise foreign.no_match(name, [*arguments, *keywords.values()])


def call_in_order(evaluator: Evaluator, function: Any, arguments: Sequence[Value]) -> Value:
    """Call a host function with a value for each parameter in turn, keyword-only ones too."""
    code = function.__code__
    names = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    if len(arguments) < code.co_argcount + len(names):
        names = ()
    split = len(arguments) - len(names)
    keywords = dict(zip(names, arguments[split:], strict=True))
    return call(evaluator, function_value(function), arguments[:split], keywords)


def name_of(target: Any) -> str:
    return str(getattr(target, "__name__", "this call"))


def function_value(function: FunctionType | Primitive[..., Any]) -> Function:
    """A host function as a value. Its closure and defaults become constants."""
    function = inspect.unwrap(function, stop=lambda f: not isinstance(f, Primitive))
    assert isinstance(function, FunctionType)
    code, cells = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            cells[name] = constant(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    return Function(
        code,
        function.__globals__,
        cells,
        tuple(map(constant, function.__defaults__ or ())),
        {name: constant(value) for name, value in (function.__kwdefaults__ or {}).items()},
        getattr(function, UNROLL_ATTRIBUTE, None),
    )


def _parameter_values(
    function: Function, arguments: Sequence[Value], keywords: Keywords
) -> list[Value]:
    """The values of a function's parameters, in the order of `co_varnames`."""
    code: CodeType = function.code
    count, variadic = code.co_argcount, code.co_flags & inspect.CO_VARARGS
    if not (keywords or code.co_kwonlyargcount or code.co_flags & inspect.CO_VARKEYWORDS):
        if variadic and len(arguments) >= count:
            return [*arguments[:count], Tuple(tuple(arguments[count:]))]
        if len(arguments) == count:
            return list(arguments)
    bare = bare_function(code, function.defaults)
    bare.__kwdefaults__ = dict(function.keyword_defaults or {})
    bound = bind(code.co_name, inspect.signature(bare), arguments, keywords)
    bound.apply_defaults()
    values = [bound.arguments[name] for name in code.co_varnames[: len(bound.arguments)]]
    return [Tuple(value) if isinstance(value, tuple) else value for value in values]


def require_known(value: Value, what: str) -> Any:
    if (result := known(value)) is UNKNOWN:
        raise error(
            TypeError,
            f"{what} must be known at compile time. Use a literal or a global, "
            "or annotate the parameter that it comes from with jit.Constexpr.",
        )
    return result
