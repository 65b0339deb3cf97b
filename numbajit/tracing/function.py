"""`jit`. Only a path that has not been seen loads the rest of this package, and NumPy."""

from __future__ import annotations

import importlib
import types
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, overload

from numbajit import pytree
from numbajit.cache.fingerprint import guards_of
from numbajit.cache.guards import MISSING
from numbajit.errors import Error, caller, error, for_user
from numbajit.kernels.fused import FusedKernel, Fusion
from numbajit.memo import remember
from numbajit.primitives.base import DeviceFunction, StandIn
from numbajit.request import constant_key
from numbajit.runtime.generated import Source
from numbajit.tracing.capture.describing import DESCRIBERS, is_array, repeats, varies
from numbajit.tracing.capture.paths import Detour, Segment, Slots, replay

if TYPE_CHECKING:
    from numbajit.tracing.explanation import Explanation

P = ParamSpec("P")
R = TypeVar("R")

_MOST_SIGNATURES = 256
_MOST_KERNELS = 1024
# In one tree.
_MOST_PATHS, _MOST_SEGMENTS = 64, 8192


class _Tree:
    """The paths for one kind of arguments."""

    def __init__(self, root: Segment) -> None:
        self.root = root
        self.paths = self.segments = 0
        self._checks: list[Callable[[], bool]] = []
        # Whether no name that the body reads has been rebound.
        self.holds: Callable[[], bool] = lambda: False

    def watch(self, read: Any, checks: list[Callable[[], bool]]) -> None:
        self._checks += checks
        source = Source()
        guards = [
            g for g in guards_of(read) if isinstance(g.holder, dict) or g.value is not MISSING
        ]
        tests = [*map(source.holds, guards), *(f"{source.name(check)}()" for check in self._checks)]
        source.lines = [
            f"try: return {' and '.join(tests) or True}",
            "except (KeyError, ValueError, AttributeError): return False",
        ]
        self.holds = source.define("holds", [])


class TracedFunction(DeviceFunction, Generic[P, R]):
    """Called like the function that `jit` was given, which is its `py_func`."""

    def __init__(self, function: FunctionType) -> None:
        super().__init__(function)
        self._trees: dict[Any, _Tree] = {}
        self._kernels: dict[Any, FusedKernel] = {}
        self._has_warned = False
        self._outdated = 0

    @overload
    def __get__(self, instance: None, owner: Any = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: Any = None) -> TracedFunction[..., R]: ...
    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        found: list[Any] = []
        try:
            described = DESCRIBERS.key((args, kwargs) if kwargs else args, found)
            key = (
                described,
                not kwargs,
                () if len({*map(id, found)}) == len(found) else repeats(found),
            )
            tree = self._trees.get(key)
        except (TypeError, RuntimeError, Error) as problem:
            raise self._bad_arguments(problem, args, kwargs) from None
        values = dict(enumerate(found))
        if tree is None or not tree.holds():
            self._outdated += tree is not None
            if self._outdated == _MOST_PATHS:
                self._warn("keeps finding that what it reads has been rebound", 3)
            return self._trace(key, None, Detour([]), values, args, kwargs)
        result = replay(tree.root, values)
        if type(result) is Detour:
            return self._trace(key, tree, result, values, args, kwargs)
        return result

    def _bad_arguments(self, problem: Exception, args: Any, kwargs: Any) -> Exception:
        if isinstance(problem, Error):
            return for_user(problem)
        leaves = (x for x in pytree.leaves((args, kwargs)) if not is_array(x))
        kinds = [type(leaf).__name__ for leaf in leaves if type(leaf).__hash__ is None]
        reason = f"a {kinds[0]}, which has no hash" if kinds else f"this array: {problem}"
        return error(
            TypeError,
            f"{self.__name__} cannot take {reason}. Pass dense arrays, numbers, hashable "
            "constants, or lists, tuples and dicts of them.",
            caller(),
        )

    def _trace(
        self, key: Any, tree: _Tree | None, detour: Detour, values: Slots, args: Any, kwargs: Any
    ) -> Any:
        leaves = list(pytree.leaves((args, kwargs)))
        for leaf in leaves:
            if isinstance(leaf, StandIn):  # the caller is being traced, and this becomes part of it
                return leaf._intercept(self.py_func, args, kwargs)
        if not any(map(is_array, leaves)):
            return self.py_func(*args, **kwargs)
        running = importlib.import_module("numbajit.tracing.capture.running")
        run = running.Run(self.py_func, values, detour.taken, self._kernel_for)
        result = run.result(args, kwargs)
        segments = run.recording.segments
        if not run.recording.is_sound:
            return result
        is_new, tree = tree is None, tree or _Tree(segments[0])
        if tree.paths >= _MOST_PATHS or tree.segments + len(segments) > _MOST_SEGMENTS:
            self._warn("keeps taking new paths")
        else:
            tree.paths, tree.segments = tree.paths + 1, tree.segments + len(segments)
            if is_new:
                if len(self._trees) >= _MOST_SIGNATURES:
                    self._warn("keeps getting new shapes or constants")
                remember(self._trees, key, tree, _MOST_SIGNATURES)
            else:
                last, outcome = detour.taken[-1]
                assert last.following is not None
                last.following.setdefault(outcome, segments[0])
        # Afterwards, so that what the body itself assigns does not count as a change.
        tree.watch((self.py_func, *(x for x in leaves if not varies(x))), run.checks)
        return result

    def _warn(self, what: str, stacklevel: int = 4) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = (
                f"{self.__name__} {what}, so its body is traced again and again, which is slow. "
                "Its explain() shows the lines that decide a path."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=stacklevel)

    def _kernel_for(self, fusion: Fusion) -> FusedKernel:
        key = constant_key(fusion)
        if (kernel := self._kernels.get(key)) is None:
            remember(self._kernels, key, kernel := FusedKernel(self.py_func, fusion), _MOST_KERNELS)
        return kernel

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """The kernels, library calls and breakpoints of a call with these arguments.

        It traces the body, and computes only what the breakpoints need. No argument is changed.
        """
        explanation = importlib.import_module("numbajit.tracing.explanation")
        return explanation.explain(self.py_func, args, kwargs, self._kernel_for)


def jit(function: Any = None, /) -> Any:
    """Trace a function of arrays, fuse its operations into kernels, and cache each path.

    The body runs only when a call takes a path that is new for its shapes and types, so its side
    effects happen only then. Python numbers among the arguments may change freely.
    """
    return jit if function is None else TracedFunction(function)
