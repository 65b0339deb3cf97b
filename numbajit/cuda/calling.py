"""What every kernel of this package shares: Numba's rules, its signatures, and the checker."""

from __future__ import annotations

import inspect
from types import FunctionType
from typing import Any

from numbajit import config
from numbajit.config import Options
from numbajit.cuda import arguments as staging
from numbajit.cuda.frozen_globals import FrozenPrograms, frozen
from numbajit.cuda.messages import respell
from numbajit.driver import devices
from numbajit.errors import Error, caller, error, for_user, plural
from numbajit.primitives.numba_calls import FunctionSignature, call_as_numba
from numbajit.request import LaunchFacts, Request
from numbajit.runtime.kernel import Kernel
from numbajit.runtime.plan import Packing

Signatures = tuple[FunctionSignature, ...]

NUMBA_OPTIONS = Options("numba", fuse_multiply_add=True)
_WRAPPER = """def wrap(_call_as_numba, _function, _signatures, _inlined):
    return lambda {parameters}: _call_as_numba(_function, _signatures, ({arguments}), _inlined)"""


def under_numbas_rules(
    function: FunctionType, signatures: Signatures, is_inlined: bool = False
) -> FunctionType:
    """A function with the same parameters, which has Numba's types in any kernel that calls it."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    is_variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    for signature in () if is_variadic else signatures:
        if len(signature.parameters) != len(parameters):
            message = (
                f"The signature {signature} does not fit {function.__name__}, which has "
                f"{plural(len(parameters), 'parameter')}."
            )
            raise error(TypeError, message, caller())
    if any(each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) for each in parameters):
        message = f"{function.__name__} cannot have keyword-only parameters. Remove the *."
        raise error(TypeError, message, caller())
    names = "".join(f"{'*' * (p.kind is p.VAR_POSITIONAL)}{p.name}, " for p in parameters)
    # Kernels have no `**kwargs`, so only generated text lets callers name the arguments.
    space: dict[str, Any] = {"__name__": __name__}
    text = _WRAPPER.format(parameters=names, arguments=names)
    exec(compile(text, "<numbajit cuda>", "exec"), space)
    # Numba compiles a function with a signature at once.
    body = frozen(function) if signatures else function
    wrapper: FunctionType = space["wrap"](call_as_numba, body, signatures, is_inlined)
    wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__)
    wrapper.__name__, wrapper.__defaults__ = function.__name__, function.__defaults__
    return wrapper


class NumbaKernel(Kernel):
    """It copies NumPy arguments to the device and back, and is checked where there is no GPU."""

    _is_checked_on_cpu = True

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._programs = FrozenPrograms()

    def _request(self, function: Any, packing: Packing, facts: LaunchFacts) -> Request:
        request = super()._request(function, packing, facts)
        if self._is_checked_on_cpu and not devices.count() and config.check_without_gpu():
            return request._replace(options=request.options._replace(check=True))
        return request

    def _call_in_full(self, settings: Any, stream: int | None, arguments: tuple[Any, ...]) -> Any:
        if not staging.has_host_data(arguments):
            try:
                return super()._call_in_full(settings, stream, arguments)
            except Error as problem:
                respell(problem)
                raise for_user(problem) from None
        staged = staging.Staged(arguments, stream or 0)
        result = self._call(settings, stream, *staged.arguments)
        staged.copy_back(self._programs.written())
        return result
