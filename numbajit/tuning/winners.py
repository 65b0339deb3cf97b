"""Finds a call's winner: in this process, on disk, or by trials."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbajit import backends, config
from numbajit.arrays.view import HOST, View
from numbajit.cache import store, toolchain
from numbajit.cache.fingerprint import fingerprint
from numbajit.driver import devices, streams
from numbajit.errors import Error, caller, error, for_user, user_facing
from numbajit.profiling.traffic import Traffic
from numbajit.request import Static, constant_key
from numbajit.runtime.kernel import Kernel
from numbajit.tuning.trials import Disagreement, Trials, views_in

Config = dict[str, Any]


class TunedCall(NamedTuple):
    kernel: Kernel
    # Launches it with these values of the tuned parameters.
    trial: Callable[[Config], Any]
    # What the caller passes, and of that the `Constexpr` values.
    arguments: tuple[Any, ...]
    constants: tuple[Any, ...]
    stream: int | None


def _bucket(view: View) -> tuple[Any, ...]:
    """Extents count by their powers of two, and by whether they suit wide accesses."""
    extents = [((extent - 1).bit_length(), extent % 16 == 0) for extent in view.shape]
    return str(view.dtype), *extents, tuple(stride == 1 for stride in view.strides)


def _shown(values: Config) -> str:
    return ", ".join(f"{name}={getattr(x, '__name__', x)}" for name, x in values.items())


@user_facing
def find(call: TunedCall, configs: Sequence[Config], known: dict[Any, Config]) -> Config:
    views = views_in(call.arguments)
    device = max((view.device for view in views), default=HOST)
    machine = devices.get(device).name if device != HOST else backends.for_device(HOST).identity
    bucket = machine, *map(_bucket, views)
    if (winner := known.get(local := (bucket, constant_key(call.constants)))) is not None:
        return winner
    values = [Static(value) for each in configs for value in each.values()]
    code = call.kernel.py_func, *map(Static, call.constants), *values
    # The checker's times say nothing about a plain launch.
    options = call.kernel._options, config.check_everywhere()
    digest = fingerprint(code, lambda function: False).digest
    key = digest and toolchain.key("autotune", digest, tuple(configs[0]), options, bucket)
    if key and (entry := store.read(key)):
        winner = configs[entry[0]]
    else:
        winner = configs[number := _fastest(call, configs, views, device)]
        if key:
            store.write(key, number, b"")
    known[local] = winner
    return winner


def _fastest(call: TunedCall, configs: Sequence[Config], views: list[View], device: int) -> int:
    name = call.kernel.__name__
    stream = Traffic(call.arguments).stream if call.stream is None else call.stream
    if device != HOST:
        with devices.get(device).current():
            if streams.is_capturing(stream) or streams.is_default_blocked():
                message = (
                    f"autotune cannot time {name} while a stream is captured. Call it once on "
                    "arrays like these before the capture."
                )
                raise error(RuntimeError, message, caller())
    times: dict[int, float] = {}
    problems: list[Error] = []
    with Trials(views, device, stream) as trials:
        for number, values in enumerate(configs):
            line = f"autotune {name} {number + 1}/{len(configs)}: {_shown(values)}"
            try:
                times[number] = trials.time(lambda values=values: call.trial(values))  # type: ignore[misc]
            except Disagreement as found:
                message = (
                    f"{name} gives other results with {_shown(values)} than with "
                    f"{_shown(configs[next(iter(times))])}: {found}. Every combination must "
                    "compute the same."
                )
                raise error(ValueError, message, caller()) from None
            except Error as problem:
                if trials.has_written():  # it could launch, and then a thread failed
                    problem.add_note(f"This happened in autotune's trial of {_shown(values)}.")
                    raise
                problems.append(problem)
                print(f"{line} is skipped. {problem.args[0]}", file=sys.stderr, flush=True)
            else:
                print(f"{line} takes {times[number] * 1e6:.1f} µs", file=sys.stderr, flush=True)
    if not times:
        raise for_user(problems[0])
    best = min(times, key=times.__getitem__)
    print(f"autotune {name} picks {_shown(configs[best])}", file=sys.stderr, flush=True)
    return best
