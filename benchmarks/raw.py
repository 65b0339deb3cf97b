"""Raw kernels against the same algorithms in CUDA C, compiled by NVRTC."""

import functools
from pathlib import Path

import numbajit as jit
from benchmarks import raw_kernels
from benchmarks.measure import OURS, Table, best_of_turns, check, geometric_mean

N, SIDE, CUBE, ORDER = 1 << 27, 8192, 512, 2048
CUDA_MODE, PLAIN_C, RESTRICTED_C = 'mode="cuda"', "CUDA C", "CUDA C, restrict"

# For each kernel: the shapes of its inputs and of its output, its integers, its grid and its block.
LAUNCHES = {
    "add": ([N, N], N, [N], (N // 256,), (256,)),
    "sines": ([N], N, [N], (N // 256,), (256,)),
    "convolution": (
        [(SIDE, SIDE), (3, 3)],
        (SIDE, SIDE),
        [SIDE, SIDE],
        (SIDE // 32, SIDE // 8),
        (32, 8),
    ),
    "stencil": ([(CUBE,) * 3], (CUBE,) * 3, [CUBE], (CUBE // 32, CUBE // 4, CUBE // 2), (32, 4, 2)),
    "transpose": ([(SIDE, SIDE)], (SIDE, SIDE), [SIDE], (SIDE // 32, SIDE // 32), (32, 8)),
    "histogram": ([N], raw_kernels.BINS, [N], (4096,), (raw_kernels.BINS,)),
    "naive_matmul": (
        [(ORDER, ORDER)] * 2,
        (ORDER, ORDER),
        [ORDER],
        (ORDER // 32, ORDER // 8),
        (32, 8),
    ),
    "tiled_matmul": ([(ORDER, ORDER)] * 2, (ORDER, ORDER), [ORDER], (ORDER // 32,) * 2, (32, 32)),
}


def run(options):
    import cupy

    source = Path(__file__).with_name("raw_kernels.cu").read_text()
    modules = {
        name: cupy.RawModule(code=source, options=(f"-DRESTRICT={qualifier}",))
        for name, qualifier in ((PLAIN_C, ""), (RESTRICTED_C, "__restrict__"))
    }
    note = "Float32. The last CUDA C column adds `__restrict__` to every pointer."
    ratios = [
        (OURS, PLAIN_C),
        (OURS, RESTRICTED_C),
        (CUDA_MODE, PLAIN_C),
        (CUDA_MODE, RESTRICTED_C),
    ]
    table = Table("Raw kernels", note, ratios=ratios)
    for name, (shapes, out_shape, integers, grid, block) in LAUNCHES.items():
        out = cupy.zeros(out_shape, "int32" if name == "histogram" else "float32")
        arrays = [*(cupy.random.random_sample(shape, "float32") for shape in shapes), out]
        calls = {
            contender: functools.partial(
                jit.rawkernel(mode=mode)(getattr(raw_kernels, name))[grid, block],
                *arrays,
                *integers,
            )
            for contender, mode in ((OURS, "numpy"), (CUDA_MODE, "cuda"))
        }
        for contender, module in modules.items():
            arguments = *arrays, *map(cupy.int32, integers)
            calls[contender] = functools.partial(module.get_function(name), grid, block, arguments)
        calls[PLAIN_C]()
        expected = out.copy()
        for contender, call in calls.items():
            out.fill(0)
            call()
            check(out, expected, f"{name}, {contender}")
        for contender, time in best_of_turns(calls).items():
            table.add(name.replace("_", " "), contender, time)
    means = (f"{a} / {b} {geometric_mean(table.ratio(a, b)):.3f}" for a, b in ratios)
    table.summary = f"Geometric means: {'; '.join(means)}."
    return table
