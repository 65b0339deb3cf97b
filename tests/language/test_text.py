"""`print`, and the messages of exceptions. PYTEST_DONT_REWRITE"""

import ctypes

import numpy as np
from language.harness import line_of, refusal

import numbajit as jit


def printed(device, capfd, kernel, *arguments, threads=1):
    arrays = [device.put(a) if isinstance(a, np.ndarray) else a for a in arguments]
    jit.rawkernel(kernel)[1, threads](*arrays)
    device.get(arrays[0])
    ctypes.CDLL(None).fflush(None)
    return capfd.readouterr().out


def test_print_shows_what_python_shows(device, capfd):
    def show(singles, halves, large, n, y):
        print()
        print("100% plain", None, 1.5, "é", (1, "a"), sep=" | ", end="!\n")
        for x in singles:
            print(x, x > 0)
        print(halves[0], large[0], -n, y, y * 4, (n, (y,)), complex(n, -y), flush=True)
        print(f"{n=} [{n:5}] [{n:<4d}] {n:04x} {n:+d} {y:.3f} {y:10.2e}")
        print(f"{n:.1f} {{}} {'ab':>3}{1.5:.2f}")

    singles = np.array([0.1, -2, 1 / 3, 123456.79, 1e-20, 3e38, 0, -np.inf, np.nan], "float32")
    arguments = singles, np.array([0.1], "float16"), np.array([2**64 - 1], "uint64"), 27, 0.25
    show(*arguments)
    expected = capfd.readouterr().out
    assert (text := printed(device, capfd, show, *arguments)) == expected, text


def test_every_thread_prints_whole_lines(device, capfd):
    def show(x):
        print("at", jit.threadIdx(), x[jit.thread_id()])

    lines = printed(device, capfd, show, np.arange(40) * 2, threads=40).splitlines()
    assert sorted(lines) == sorted(f"at Dim3(x={t}, y=0, z=0) {2 * t}" for t in range(40)), lines


def test_the_cpu_prints_in_order_to_pythons_stream(capsys):
    x = np.arange(3000)
    jit.kernel(size=3000)(lambda x: print(x[jit.thread_id()]))(x)
    assert capsys.readouterr().out.split() == list(map(str, x))


def test_an_exception_has_its_message_line_and_thread(device):
    class Mine(ArithmeticError):
        pass

    @jit.rawkernel
    def fail(x, large, mode):
        i = jit.thread_id()
        assert mode or x[i] < 0.55, f"x[{i}] is {x[i]:.2f}, of {x.shape}"
        if x[i] > 0.55:
            raise Mine("{odd}", x[i], large[0], i > 0, -i)

    x = np.zeros(8, "float32")
    x[6] = 0.6
    arguments = device.put(x), device.put(np.array([2**63], "uint64"))
    for mode, kind, message, source in [
        (0, AssertionError, "x[6] is 0.60, of (8,)", "assert mode"),
        (1, Mine, f"{{odd}} 0.6 {2**63} True -6", "raise Mine"),
    ]:
        first, place, _ = refusal(kind, fail[2, 4], *arguments, mode).splitlines()
        assert first == f"{message} (in thread (2, 0, 0) of block (1, 0, 0))", first
        assert f"line {line_of(fail, source)}, in fail" in place
