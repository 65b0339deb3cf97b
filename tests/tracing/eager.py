"""Compares many expressions at once with the undecorated library: in bits, strides and aliasing."""

import warnings

import numpy as np
import pytest

import numbajit as jit
from numbajit import pytree

# How close a row's floats must be.
EXACT = "the same bits"
ANY_ZERO = "the same bits, but for the sign of a zero that is picked from two"
CLOSE = "the last bits of float32 or float64, which now and then tip the rounding to 16 bits"


def _on_host(array):
    if not hasattr(array, "is_cuda"):
        return np.asarray(jit.to_host(array) if hasattr(array, "__dlpack__") else array)
    array = array.detach().cpu().resolve_conj()
    return (array.float() if "bfloat16" in str(array.dtype) else array).numpy()


def _strides(array):
    """In bytes. That of an axis of length 1 moves no element."""
    is_tensor = hasattr(array, "is_cuda")
    strides = [n * array.itemsize for n in array.stride()] if is_tensor else array.strides
    return [stride for stride, extent in zip(strides, array.shape, strict=True) if extent > 1]


def _owner(array):
    if hasattr(array, "is_cuda"):
        return array.untyped_storage().data_ptr()
    return id(array if array.base is None else array.base)


def _facts(array, arguments):
    if not hasattr(array, "dtype") or isinstance(array, np.generic):
        return {"type": type(array)}
    arrays = {name: x for name, x in arguments.items() if hasattr(x, "dtype")}
    return {
        "type": (type(array), array.dtype, tuple(array.shape)),
        "strides": _strides(array),
        "is": [name for name, x in arrays.items() if x is array],
        "aliases": [name for name, x in arrays.items() if _owner(x) == _owner(array)],
    }


def _wrong_values(ours, theirs, closeness):
    name = str(getattr(theirs, "dtype", "")).removeprefix("torch.")
    ours, theirs = _on_host(ours), _on_host(theirs)
    wrong = ours != theirs
    if theirs.dtype.kind == "f":
        if closeness is EXACT:
            wrong |= np.signbit(ours) != np.signbit(theirs)
        wrong &= ~(np.isnan(ours) & np.isnan(theirs))
    if closeness is CLOSE and theirs.dtype.kind in "fc":
        margin = {"float64": 1e-13, "complex128": 1e-13}.get(name, 2e-6)
        wide = ours.astype("complex128"), theirs.astype("complex128")
        wrong &= ~np.isclose(*wide, margin, margin, equal_nan=True)
        if step := {"float16": 2**-10, "bfloat16": 2**-7}.get(name):
            is_tipped = wrong & np.isclose(*wide, step, 0)
            wrong &= ~is_tipped if is_tipped.sum() <= 1 + wrong.size // 100 else True
    return (
        wrong.any() and f"{wrong.sum()} of {wrong.size}: {ours[wrong][:3]} != {theirs[wrong][:3]}"
    )


def _function(expressions, names, library):
    body = "".join(f"\n        {expression}," for expression in expressions)
    exec(f"def f({', '.join(names)}):\n    return [{body}\n    ]", namespace := dict(library))
    return namespace["f"]


def assert_as_eager(rows, make_arguments, library, unfused=()):
    """`rows` is a dict from expression to closeness, and `library` has their globals.

    What the library refuses must be refused, and only the names in `unfused` may go to the library.
    """
    names, valid, found = list(make_arguments()), [], []
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for expression in rows:
            function = _function([expression], names, library)
            try:
                function(**make_arguments())
            except Exception as refusal:
                try:
                    jit(function)(**make_arguments())
                    found.append(f"{expression}: not refused, but eager says {refusal!r}")
                except (type(refusal), jit.Error):
                    pass
            else:
                valid.append(expression)
        traced = jit(_function(valid, names, library))
        expected = traced.py_func(**(given := make_arguments()))
        actual = traced(**(passed := make_arguments()))
        steps = traced.explain(**make_arguments()).steps if unfused is not None else ()
        pairs = [*zip(valid, actual, expected, strict=True)]
        pairs += [(name, passed[name], given[name]) for name in names]
        for expression, *results in pairs:
            for ours, theirs in zip(*map(pytree.leaves, results), strict=True):
                facts, wanted = _facts(ours, passed), _facts(theirs, given)
                if wrong := [
                    f"{k} {facts.get(k)} != {v}" for k, v in wanted.items() if facts.get(k) != v
                ]:
                    found.append(f"{expression}: {wrong}")
                elif wrong := _wrong_values(ours, theirs, rows.get(expression, EXACT)):
                    found.append(f"{expression}: {wrong}")
    called = {step.title for step in steps if step.kind == "library call"}
    found += [f"{name} is not fused" for name in sorted(called - set(unfused or ()))]
    if found:
        pytest.fail("\n".join(found), pytrace=False)
