"""Structured dtypes and enums."""

import enum
import pickle

import numpy as np
import pytest
from language.harness import assert_like_numpy, define, refusal

import numbajit as jit
from numbajit import dtypes


def particles(align, count=6):
    inner = np.dtype([("flag", "?"), ("z", "c16"), ("h", "f2")], align=align)
    fields = [("id", "u1"), ("mass", "f8"), ("pos", "f4", 3), ("inner", inner), ("name", "S3")]
    fields += [("pair", inner, (2,)), ("born", "M8[s]"), ("size", "i2"), ("m", "i4", (2, 2))]
    made = np.zeros(count, np.dtype(fields, align=align))
    made["id"], made["mass"], made["size"] = np.arange(count), np.arange(count) / 2 + 1, -3
    made["pos"], made["name"] = np.arange(3 * count).reshape(-1, 3), b"abc"
    made["inner"]["z"] = np.arange(count) * (1 + 2j)
    return made


@pytest.mark.parametrize("align", [False, True])
def test_fields(device, align):
    def update(p, given, n):
        one = p[n]
        one["mass"] += one["pos"][1] + given["mass"]
        one["pos"] += given["pos"] * 2
        p[0]["inner"]["z"], p[1]["pair"][1]["h"] = one["inner"]["z"] * 1j, 1.5
        p["m"][n, 1] = 4, 5
        p["born"][1:] += np.timedelta64(1, "m")
        p["mass"][3:] = p["inner"]["z"].imag[:3] + p["size"][0]
        p[4] = p[0]
        p[5]["inner"] = True, 3j, 0.25
        p[5]["pair"] = p[5]["inner"]
        flag, z, _ = p[5]["inner"]
        p[1][0] = flag + z.imag + p["pos"].sum() // 100 + p.itemsize % 2 + p["mass"].strides[0] % 7
        p[:2], kept = p[1:3], p[0].copy()
        p[3] = kept

    assert_like_numpy(device, update, particles(align), particles(align)[3], 2, check=True)


@pytest.mark.parametrize("align", [False, True])
def test_attributes_and_shared_memory(device, align):
    p = particles(align, 64)
    dtype, table = p.dtype, p[:2].copy()

    @jit.rawkernel(check=True)
    def reverse(p, out):
        t, tile, own = jit.threadIdx().x, jit.shared_memory(32, dtype), jit.local_memory(1, p.dtype)
        own[0] = p[jit.thread_id()]
        own[0].size = table[1].id
        own[0].pos *= 2
        tile[t] = own[0]
        jit.syncthreads()
        out[jit.thread_id()] = tile[31 - t]
        out.mass[jit.thread_id()] += tile[t].inner.z.real

    reverse[2, 32](device.put(p), out := device.put(np.zeros_like(p)))
    expected = p.reshape(2, 32)[:, ::-1].ravel()
    expected["size"], expected["pos"] = 1, expected["pos"] * 2
    expected["mass"] += np.arange(64)
    np.testing.assert_array_equal(device.get(out), expected, strict=True)


def test_elementwise_and_reduction_take_structured_elements(scheduled):
    p = particles(False, 300).reshape(3, 100)
    moment = jit.elementwise(lambda one, k: one.mass * one.pos.sum() + k)
    found = moment(scheduled.put(p), scheduled.put(np.arange(100)))
    np.testing.assert_array_equal(jit.to_host(found), p["mass"] * p["pos"].sum(-1) + np.arange(100))
    total = jit.reduction(lambda one: one["mass"])
    np.testing.assert_array_equal(jit.to_host(total(scheduled.put(p), axis=1)), p["mass"].sum(1))
    np.testing.assert_array_equal(moment(p.T[::-2], 0), (p["mass"] * p["pos"].sum(-1)).T[::-2])


def test_atomics_on_fields(device):
    @jit.rawkernel(check=True)
    def count(p):
        jit.atomic_add(p["mass"], 1, 1)
        jit.atomic_max(p[2].m, (1, 1), jit.thread_id())

    count[2, 32](p := device.put(particles(True)))
    assert (device.get(p)[1]["mass"], device.get(p)[2]["m"][1, 1]) == (65.5, 63)
    assert "align=True" in refusal(TypeError, count[1, 1], device.put(particles(False)))


def test_the_checker_tells_fields_apart():
    @jit.rawkernel(check=True)
    def write(p, races):
        if jit.thread_id() == 0:
            p[0].mass = 2
        elif races:
            p[0] = p[1]
        else:
            p[0].pos[0] = p[0].id

    write[1, 2](particles(False), False)
    with pytest.raises(RuntimeError, match="field mass"):
        write[1, 2](particles(False), True)


def test_jit_leaves_them_to_numpy_and_dtypes_pickle():
    p = particles(False)
    np.testing.assert_array_equal(jit(lambda p: p["mass"] * 2)(p), p["mass"] * 2)
    dtype = dtypes.resolve_element(p.dtype)
    assert (
        pickle.loads(pickle.dumps(dtype)) is dtype is dtypes.find_element(p.view(np.recarray).dtype)
    )


@pytest.mark.parametrize(
    ("line", "kind", "words"),
    [
        ("p[0]['mas'] = 1", ValueError, "Did you mean 'mass'"),
        ("p[0].id = p[0].mas", AttributeError, "Did you mean 'mass'"),
        ("p[0].id = p[0].name[0]", TypeError, "can only copy"),
        ("p[0].id = p[0] + 1", TypeError, "Take a field"),
        ("p[0].inner = 1, 2", ValueError, "2 values in an element of 3 fields"),
        ("one.id = 1", ValueError, "by value"),
    ],
)
def test_refusals(device, line, kind, words):
    launch = jit.rawkernel(define(f"def kernel(p, one): {line}"))[1, 1]
    assert words in refusal(kind, launch, device.put(particles(False)), particles(False)[0])


class Shape(enum.Enum):
    SQUARE = "square"
    CUBE = 3


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 1000


class State(enum.Enum):
    IDLE = 0
    BUSY = 5
    DONE = 7


def test_a_member_chosen_at_run_time(device):
    @jit.elementwise
    def run(steps):
        state = (State.IDLE, State["DONE"], State.BUSY)[steps % 3]
        for _ in range(steps // 2):
            match state:
                case State.IDLE:
                    state = State.BUSY
                case _:
                    state = State.DONE if state is State.BUSY else State.IDLE
        is_busy = isinstance(state, State) and bool(state) and state not in (State.IDLE, State.DONE)
        return state.value + 10 * is_busy + 100 * (state != 5)

    found = device.get(run(device.put(np.arange(9))))
    assert found.tolist() == [*map(run.py_func, range(9))]


def test_enums_as_arguments(device):
    @jit.elementwise
    def power(x, shape, level):
        y = x**2 if shape is Shape.SQUARE else x**shape.value
        return y + level.value if level == Level.HIGH and shape in (Shape.CUBE,) else y * level

    x = np.arange(5)
    for shape in (*Shape, *Shape):
        for level in Level:
            found = device.get(power(device.put(x), shape, level))
            np.testing.assert_array_equal(found, power.py_func(x, shape, level))
