"""PTX snippets, and their stand-ins on the CPU."""

import pickle

import numpy as np
import pytest
from language.harness import line_of, numba_ptx, refusal, run
from oracle import assert_same

import numbajit as jit
from numbajit.extending import inline_ptx, types

multiply_add = inline_ptx(
    "mad.lo.s32 $0, $1, $2, $3;",
    "int32(int32, int32, int32)",
    cpu=lambda a, b, c: a * b + c,
    pure=True,
)
lane = inline_ptx("mov.u32 $0, %laneid;", "uint32()")


def test_each_type_gets_its_register(device, compiler):
    def snippet(text, signature, cpu):
        return inline_ptx(text, signature, cpu=cpu, pure=True)

    doubled = snippet("add.f16 $0, $1, $1;", "float16(float16)", lambda x: x + x)
    widened = snippet("cvt.f64.f32 $0, $1;", "float64(float32)", lambda x: x)
    is_less = snippet("setp.lt.s64 $0, $1, $2;", "bool(int64, int64)", lambda x, y: x < y)
    chosen = snippet(
        "selp.f64 $0, $2, 0d0000000000000000, $1", "float64(bool, float64)", np.multiply
    )
    halved = snippet("shr.s16 $0, $1, 1;", "int8(int8)", lambda x: x >> 1)
    unsigned = snippet("cvt.u32.u16 $0, $1;", "uint32(uint8)", lambda x: x)

    @jit.elementwise
    def each(x):
        wide = chosen(is_less(x, 0), widened(x))
        return multiply_add(x, 3, -1), doubled(x), wide, halved(x), unsigned(x)

    x = np.array([-128, -3, 0, 127], "int8")
    assert each.compile(x, arch="sm_90").cubin
    expected = x * np.int32(3) - 1, x * np.float16(2), np.minimum(x, 0.0), x >> 1, x.view("uint8")
    for found, wanted in zip(each(device.put(x)), (*expected[:4], expected[4].astype("uint32"))):
        assert_same(found, wanted)


def test_pointers_labels_and_no_result(device):
    def add_on_cpu(place, count):
        for _ in range(count):
            jit.atomic_add(place, 0, 1)

    count_up = inline_ptx(
        """
        .reg .s32 left;  // its "own" register
        .reg .pred more;
        mov.s32 left, $2;
        $L_again: red.add.s32 [$1], 1;
        sub.s32 left, left, 1;
        setp.gt.s32 more, left, 0;
        @more bra $L_again;
        """,
        "void(int32*, int32)",
        cpu=add_on_cpu,
    )
    load = inline_ptx("ld.s32 $0, [$1];", "int32(const int32*)", cpu=lambda x: x[0])

    def kernel(out):
        out[1] = 10
        count_up(out[1:], 3)
        count_up(out, load(out[1:]))
        out[2] = out[0] + load(out)

    assert run(device, kernel, dtype="int32", size=3) == [13, 13, 26]


def test_several_results_and_tied_operands(device, compiler):
    halves = inline_ptx(
        "mov.b64 {$0, $1}, $2;", "(uint32, uint32)(uint64)", cpu=lambda x: (x, x >> 32), pure=True
    )
    tally = inline_ptx(
        "add.f32 $0, $0, $4; add.s32 $1, $1, 1;",
        "(float32, int32)(float32, int32, float32)",
        cpu=lambda total, count, x: (total + x, count + 1),
        tied=2,
    )

    def kernel(out):
        out[0], out[1] = halves(7 << 32 | 5)
        out[2], out[3] = tally(*tally(0.5, 10, 1.0), 2.0)

    assert run(device, kernel, dtype="float64", size=4) == [5, 7, 3.5, 12]
    assert "tied=1 must count" in refusal(ValueError, inline_ptx, "trap;", "int8(int32)", tied=1)


def test_an_instruction_names_its_architectures(compiler):
    sleep = inline_ptx("cp.async.wait_all;", "void()", arch="sm_80")
    fence = inline_ptx("wgmma.fence.sync.aligned;", "void()", arch="sm_90a")
    sleeps, fences = jit.rawkernel(lambda x: sleep()), jit.rawkernel(lambda x: fence())
    x = np.zeros(1)
    assert ".target sm_90\n" in sleeps.compile(x, arch="sm_90").ptx
    assert ".target sm_90a" in fences.compile(x, arch="sm_90").ptx
    assert "on sm_80 and later" in refusal(TypeError, sleeps.compile, x, arch="sm_75")
    assert "only on sm_90, and" in refusal(TypeError, fences.compile, x, arch="sm_120")


def test_only_a_pure_snippet_is_dropped(compiler):
    def kernel(x):
        multiply_add(x[0], x[0], 12345)
        lane()

    ptx = jit.rawkernel(kernel).compile(np.ones(1, "int32"), arch="sm_90").ptx
    assert "%laneid" in ptx and "12345" not in ptx


def test_without_a_stand_in_it_needs_a_gpu(device):
    def kernel(out):
        out[0] = lane() + 1

    if device.is_gpu:
        assert run(device, kernel) == [1]
    else:
        text = refusal(TypeError, run, device, kernel)
        assert "%laneid" in text and "runs only on a GPU" in text and "cpu=" in text
        assert f"line {line_of(kernel, 'lane()')}" in text


def test_an_edit_recompiles_and_a_kernel_pickles(device):
    def mapping(number):
        constant = inline_ptx(f"mov.s32 $0, {number};", "int32()", cpu=lambda: number)
        return pickle.loads(pickle.dumps(jit.elementwise(lambda x: x + constant())))

    assert [device.get(mapping(n)(device.zeros(1, "int32")))[0] for n in (1, 2)] == [1, 2]


def test_it_works_in_plain_numba(compiler):
    def kernel(x):
        x[0] = multiply_add(x[0], x[1], 7) + lane() + jit.clock64()

    ptx = numba_ptx(kernel, types.int32[::1])
    assert "mad.lo.s32" in ptx and "%laneid" in ptx and "%clock64" in ptx


def test_the_clock_times_a_loop(device):
    @jit.rawkernel
    def timed(cycles, x, steps):
        start = jit.clock64()
        for _ in range(steps):
            jit.atomic_add(x, 0, jit.atomic_add(x, 1, 1))
        cycles[0] = jit.clock64() - start

    timed[1, 1](cycles := device.zeros(1, "int64"), device.zeros(2, "int64"), 100_000)
    assert device.get(cycles)[0] > 10_000


@pytest.mark.parametrize(
    ("text", "signature", "words"),
    [
        ("mov.s32 $0, $2;", "int32(int32)", "uses $2, but its signature has 1 argument"),
        ("mov.s32 $0, 1;", "void()", "uses $0, but its signature has no result"),
        ("trap;", "int32()", "never writes $0"),
        ("mov.s32 %0, 1;", "int32()", "Write the operand %0 as $0"),
        ("// nothing", "void()", "Expected PTX instructions"),
        ("trap;", "void(float)", "'float' is no type"),
        ("trap;", "void(int32", "Cannot read the signature"),
        ("trap;", "void(int32 x)", "Cannot read the parameter 'int32 x'"),
        ("trap;", "void(int32[:])", "write int32*"),
        ("trap;", "void(complex64)", "Pass its two parts"),
    ],
)
def test_a_bad_declaration(text, signature, words):
    assert words in refusal(ValueError, inline_ptx, text, signature)


def test_a_bad_call(device):
    store = inline_ptx("st.s64 [$1], 1;", "void(int64*)", cpu=lambda x: x.fill(1))
    calls = {
        "takes 3 arguments, got 1": lambda out: multiply_add(1),
        "must be int32, got float. Convert it": lambda out: multiply_add(1.5, 1, 1),
        "must be int32, got a 1-d": lambda out: multiply_add(out, 1, 1),
        "must be int64*, got int64": lambda out: store(out[0]),
        "must be 1-d and contiguous": lambda out: store(out[::2]),
    }
    for words, kernel in calls.items():
        assert words in refusal(TypeError, run, device, kernel)
    assert "Only a kernel can call" in refusal(TypeError, lane)


def test_the_assemblers_complaint_shows_the_instruction(compiler):
    wrong = inline_ptx("frobnicate.s32 $0;", "int32()")
    kernel = jit.elementwise(lambda x: x + wrong())
    assert "{ frobnicate.s32 %" in refusal(RuntimeError, kernel.compile, np.ones(1), arch="sm_90")
