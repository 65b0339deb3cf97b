"""`jit`. Only a path that has not been seen loads the rest of this package, and NumPy."""

from __future__ import annotations

import copy
import importlib
import inspect
import math
import types
import warnings
from collections import deque
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, cast, overload

from numbajit import pytree
from numbajit.arrays.pytorch import packs_saved_tensors
from numbajit.errors import Error, Location, caller, error, for_user
from numbajit.kernels.fused import FusedKernel, Fusion
from numbajit.memo import remember
from numbajit.primitives.base import DeviceFunction, StandIn
from numbajit.request import constant_key
from numbajit.tape import GIVEN, Detour, Segment, Slots, leave_contexts, replay
from numbajit.tracing.capture.describing import (
    DESCRIBERS,
    defers_to_subclass,
    is_array,
    is_layer,
    repeats,
    varies,
)
from numbajit.tracing.layers import traced_layer
from numbajit.tracing.paths import Debt, PathTree

if TYPE_CHECKING:
    from numbajit.tracing.explanation import Explanation
    from numbajit.tracing.live import LiveFunction
    from numbajit.tracing.observation.observer import Cause
    from numbajit.tracing.observation.running import Run

P = ParamSpec("P")
R = TypeVar("R")

_MOST_SIGNATURES, _MOST_UNUSED = 256, 16
_MOST_KERNELS = 1024
# In one tree.
_MOST_PATHS, _MOST_SEGMENTS = 64, 8192
# A function goes live after this many traces in a row that each served fewer replays than these.
_MOST_WASTED, _REPLAYS_FOR_A_TRACE = 8, 256
# Where tracing has not paid, it is tried again only on arguments this many times as large.
_SIZES_ALIKE = 4


class TracedFunction(DeviceFunction, Generic[P, R]):
    """Called like the function that `jit` was given, which is its `py_func`."""

    _is_traced = True

    def __init__(self, function: FunctionType, uses_max: bool = False) -> None:
        super().__init__(function)
        if uses_max:
            importlib.import_module("numbajit.interop.max").require_max()
        self._uses_max = uses_max
        self._trees: dict[Any, PathTree] = {}
        self._kernels: dict[Any, FusedKernel] = {}
        # It only lends its name to the kernels.
        self._named = function
        self._live: LiveFunction | None = None
        self._wasted = 0
        # On fewer elements than this, in all its arguments, tracing has been found not to pay.
        self._futile_size = 0
        # By slot, the largest number with which a replay has been found to be the slower.
        self._largest_numbers: dict[int, float] = {}
        self._debt = Debt()
        # For each tree that went with one of its arguments, whether it was never replayed.
        self._unused: deque[bool] = deque(maxlen=_MOST_UNUSED)

    def _decorator_arguments(self) -> tuple[Any, ...]:
        return (True,) * self._uses_max

    def __deepcopy__(self, memo: Any = None) -> Self:
        """As for a function."""
        return self

    __copy__ = __deepcopy__

    @overload
    def __get__(self, instance: None, owner: Any = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: Any = None) -> TracedFunction[..., R]: ...
    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._live is not None:
            return self._live(args, kwargs)
        found: list[Any] = []
        try:
            described = DESCRIBERS.key((args, kwargs) if kwargs else args, found)
            count = len(found)
            are_distinct = count == 1 or len({*map(id, found)}) == count
            key = described, not kwargs, () if are_distinct else repeats(found)
            tree = self._trees.get(key)
        except (TypeError, RuntimeError, Error) as problem:
            raise self._bad_arguments(problem) from None
        values = {0: found[0]} if count == 1 else dict(enumerate(found))
        values[GIVEN] = args, kwargs
        if tree is None or not tree.holds():
            return self._trace(key, tree, Detour([]), values)
        tree.replays += 1
        try:
            result = replay(tree.root, values)
        except BaseException:
            leave_contexts(values)
            raise
        if type(result) is Detour:
            leave_contexts(values)
            return self._trace(key, tree, result, values)
        return result

    def _bad_arguments(self, problem: Exception) -> Exception:
        if isinstance(problem, Error):
            return for_user(problem)
        message = f"{self.__name__} cannot take this argument: {problem}. Pass dense arrays."
        return error(TypeError, message, caller())

    def _trace(self, key: Any, tree: PathTree | None, detour: Detour, values: Slots) -> Any:
        """With a tree and no detour, what the tree has read has changed."""
        args, kwargs = values[GIVEN]
        leaves = list(pytree.leaves((args, kwargs)))
        for leaf in leaves:
            if isinstance(leaf, StandIn):  # the caller is being traced, and this becomes part of it
                return leaf._intercept(self.py_func, args, kwargs)
        arrays = list(filter(is_array, leaves))
        if not arrays or defers_to_subclass(arrays) or _is_resumable(self.py_func):
            return self.py_func(*args, **kwargs)
        size = sum(math.prod(array.shape) for array in arrays if hasattr(array, "shape"))
        if tree is None and size < self._futile_size:
            self._plain_tree(key, leaves)
            return self.py_func(*args, **kwargs)
        self._debt.settle(tuple(self._trees.values()))
        if tree is None and self._debt.spares(key):
            if packs_saved_tensors():  # a checkpoint's second call must save the same tensors
                self._plain_tree(key, leaves)
            return self.py_func(*args, **kwargs)
        observer = importlib.import_module("numbajit.tracing.observation.observer")
        running = importlib.import_module("numbajit.tracing.observation.running")
        is_outdated = tree is not None and not detour.taken
        cause = observer.broken(tree.guards.values()) if tree and is_outdated else None
        if tree and tree.replays >= _REPLAYS_FOR_A_TRACE:
            self._wasted = tree.replays = tree.tracing = 0
        numbers = {slot: x for slot, x in values.items() if type(x) in (int, float)}
        run = running.Run(self.py_func, self.__name__, values, detour.taken, self._kernel_for)
        run.trace.memory.uses_max = self._uses_max
        result = run.result(args, kwargs)
        if run.trace.costs.tracing > run.trace.costs.saved and not run.trace.is_needed:
            self._debt.add()
        if futility := run.futility(*(tree.tracing, tree.replays) if tree else ()):
            if not self._futile_size:
                reason, where = futility.reason, futility.location or Location("<unknown>", 0, "")
                message = f"{self.__name__} {reason}, so on arrays this small it runs undecorated."
                warnings.warn_explicit(message, RuntimeWarning, where.filename, where.line)
            self._futile_size = max(self._futile_size, _SIZES_ALIKE * size + 1)
            self._plain_tree(key, leaves)
        elif run.observer.cause:
            self._waste(_MOST_WASTED // 2, run.observer.cause)
        elif trouble := self._keep(key, None if is_outdated else tree, detour, run, leaves):
            self._waste(_MOST_WASTED, observer.Cause(trouble, run.last_decision))
        elif detour.taken and self._debt.is_heavy:
            self._waste(_MOST_WASTED, observer.Cause("keeps taking new paths", run.last_decision))
        elif is_outdated:
            changing = "reads arrays or settings that keep changing"
            self._waste(1, cause or observer.Cause(changing, None))
        elif tree is None:
            self._wasted = 0
        if not detour.taken and run.is_too_small and (kept := self._trees.get(key)):
            kept.root = self._plain_root(key, numbers)
            if run.trace.costs.autograd_nodes:  # a model's many guards now serve nothing
                kept.holds = lambda: True
        return result

    def _keep(
        self, key: Any, tree: PathTree | None, detour: Detour, run: Run, leaves: list[Any]
    ) -> str | None:
        """Add a run's path to the trees, or say why there is no room."""
        segments = run.recording.segments
        if tree is None:
            if len(self._trees) >= _MOST_SIGNATURES or sum(self._unused) == _MOST_UNUSED:
                return "keeps getting new shapes, constants or objects"
            tree = self._new_tree(key, segments[0], leaves)
        if tree.paths >= _MOST_PATHS or (tree.paths and tree.segments > _MOST_SEGMENTS):
            return "keeps taking new paths"
        tree.paths, tree.segments = tree.paths + 1, tree.segments + len(segments)
        tree.tracing += run.trace.costs.tracing
        tree.watch(run.guards, run.checks)
        if detour.taken:
            last, outcome = detour.taken[-1]
            assert last.following is not None
            last.following.setdefault(outcome, segments[0])
        else:
            self._trees[key] = tree
        return None

    def _new_tree(self, key: Any, root: Segment, leaves: list[Any]) -> PathTree:
        trees, unused = self._trees, self._unused

        def forget(_: Any) -> None:
            if dead := trees.pop(key, None):
                unused.append(not dead.replays)

        objects = [x for x in leaves if not varies(x) and pytree.is_keyed_by_id(x)]
        return PathTree(root, objects, forget)

    def _plain_root(self, key: Any, numbers: Slots) -> Segment:
        """A path to the undecorated function. Far larger `numbers` may mean far more work, so they
        end it, and the next call traces."""
        function, trees, largest = self.py_func, self._trees, self._largest_numbers
        largest |= {slot: max(largest.get(slot, 0), abs(x)) for slot, x in numbers.items()}
        limits = [(slot, _SIZES_ALIKE * largest[slot]) for slot in numbers]

        def call(values: Slots) -> Any:
            for slot, limit in limits:
                if abs(values[slot]) > limit and not packs_saved_tensors():
                    trees.pop(key, None)
            args, kwargs = values[GIVEN]
            return function(*args, **kwargs)

        return Segment(end=call)

    def _plain_tree(self, key: Any, leaves: list[Any]) -> None:
        """Send the calls with this key to the undecorated function."""
        tree = self._new_tree(key, self._plain_root(key, {}), leaves)
        tree.holds = lambda: True
        remember(self._trees, key, tree, _MOST_SIGNATURES)

    def _waste(self, weight: int, cause: Cause) -> None:
        """Count a trace that served few calls. A first call may be the only one with an effect."""
        self._wasted += weight
        if self._wasted >= _MOST_WASTED:
            live = importlib.import_module("numbajit.tracing.live")
            self._live = live.LiveFunction(
                self.py_func, self.__name__, cause, self._kernel_for, self._uses_max
            )
            self._trees.clear()

    def _kernel_for(self, fusion: Fusion) -> FusedKernel:
        key = constant_key(fusion)
        if (kernel := self._kernels.get(key)) is None:
            remember(self._kernels, key, kernel := FusedKernel(self._named, fusion), _MOST_KERNELS)
        return kernel

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """The kernels, library calls and breakpoints of a call with these arguments.

        It traces the body, and computes only what the breakpoints need. No argument is changed.
        It also says whether the function is live, and why.
        """
        explanation = importlib.import_module("numbajit.tracing.explanation")
        cause = self._live and self._live.cause
        return explanation.explain(
            self.py_func, self.__name__, cause, args, kwargs, self._kernel_for, self._uses_max
        )


class TracedCallable(TracedFunction[P, R]):
    """For a method, a partial or another object. Its attributes are that object's."""

    def __init__(self, function: Any, uses_max: bool = False) -> None:
        def named() -> None: ...

        inner = function.func if isinstance(function, partial) else function
        has_name = inspect.isroutine(inner) or isinstance(inner, type | DeviceFunction)
        named.__name__ = named.__qualname__ = (inner if has_name else type(inner)).__name__
        super().__init__(cast(FunctionType, named), uses_max)
        vars(self).update(py_func=function, __wrapped__=function, __doc__=function.__doc__)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return types.MethodType(self, instance) if _binds(self.py_func, instance) else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "py_func" not in vars(self):
            raise AttributeError(name)
        return getattr(self.py_func, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_ours = name.startswith("_") or name == "py_func"
        (object.__setattr__ if is_ours else setattr)(self if is_ours else self.py_func, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """The object goes into the pickle around it, which may hold that object as well."""
        return _decorator(self._uses_max), (self.py_func,)

    def __deepcopy__(self, memo: Any = None) -> Self:
        return _decorator(self._uses_max)(copy.deepcopy(self.py_func, memo))

    def in_kernel(self) -> None:
        return None


def _binds(function: Any, instance: Any) -> bool:
    """Whether a callable takes `self` when it is a class's member, as a wrapped function does."""
    is_bound = isinstance(function, types.MethodType | staticmethod | partial)
    return instance is not None and hasattr(type(function), "__get__") and not is_bound


def _is_resumable(function: Any) -> bool:
    tests = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    return inspect.isroutine(function) and any(test(function) for test in tests)


def _decorator(uses_max: bool) -> Any:
    return partial(jit, compile_with_MAX=True) if uses_max else jit


def jit(function: Any = None, /, *, compile_with_MAX: bool = False) -> Any:
    """Trace a function of arrays, or any callable, and fuse its operations into kernels.

    A later call skips the body only if all that the body read is unchanged, and it has no effect
    that a replay would miss. Python numbers among the arguments may change freely. With
    `compile_with_MAX`, Modular's MAX engine computes the operations on which it agrees with NumPy.
    """
    uses_max = bool(compile_with_MAX)
    if function is None:
        return _decorator(uses_max)
    if isinstance(function, FunctionType) or not callable(function):
        return TracedFunction(function, uses_max)
    traced: Any = TracedCallable(function, uses_max)
    return traced_layer(function, traced, _decorator(uses_max)) if is_layer(function) else traced
