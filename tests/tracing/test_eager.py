"""Each operation that fuses gives the bits, the strides and the aliasing of the library's own."""

import copy
import itertools
import operator
import re

import numpy as np
import pytest
from tracing.comparing import compare, floats
from tracing.eager import ANY_ZERO, CLOSE, EXACT, assert_as_eager

import numbajit as jit
from numbajit.tracing.ops import torch_api, torch_indexing


def _rows(closeness, names, *forms):
    """Each form with each name in place of `$`."""
    return {form.replace("$", name): closeness for name in names.split() for form in forms}


# `x`, `y` and `z` are tensors, `p` a positive one, `i` an int32 one and `m` a mask. `w` is a
# float32 without axes, `one` a tensor of one element, and `t` a class for each row.
# `n` and `k` are run-time numbers.
_SIDES = "x $ y", "x $ 1.7", "1.7 $ x", "x $ n", "x $ w", "w $ x"
_ELEMENTWISE = {
    "arithmetic": {
        **_rows(EXACT, "+ - * /", *_SIDES, "n $ x", "x $ k", "x $ i", "x $ one", "one $ x"),
        **_rows(EXACT, "+ * /", "np.float64(1.7) $ x", "x $ True"),
        **_rows(EXACT, "add sub mul div", "torch.$(1.7, x)", "x.clone().$_(1.7)"),
        **_rows(EXACT, "subtract multiply divide true_divide", "torch.$(x, 1.7)"),
        **_rows(EXACT, "iadd isub imul itruediv", "operator.$(x.clone(), n)"),
        **_rows(EXACT, "0 0.0 -0.0 1 3", "x / $"),
    },
    "fused products": {
        **_rows(EXACT, "add sub", "x.$(y, alpha=1.7)", "x.$(0.3, alpha=n)", "x.$(i, alpha=k)"),
        **_rows(
            EXACT, "addcmul addcdiv", "x.$(y, z)", "x.$(y, z, value=1.7)", "x.$(y, w, value=n)"
        ),
        **_rows(EXACT, "0.3 0.7 n 0 1", "torch.lerp(x, y, $)"),
    },
    "division and powers": {
        **_rows(EXACT, "% //", *_SIDES, "x $ -2"),
        **_rows(EXACT, "remainder fmod floor_divide", "x.$(y)", "x.$(0.3)"),
        **_rows(EXACT, "0 1 2 3 -1 -2 k", "x ** $"),
        **_rows(CLOSE, "0.5 -0.5 1.7 4 n y w", "x ** $"),
        **_rows(CLOSE, "1.7 n", "$ ** x", "p.pow($)"),
    },
    "comparisons and logic": {
        **_rows(EXACT, "< ==", *_SIDES, "x $ i", "x $ 300", "x $ -1"),
        **_rows(EXACT, "lt le gt ge eq ne less less_equal greater", "x.$(y)", "x.$(1.7)"),
        **_rows(EXACT, "greater_equal not_equal logical_and logical_or logical_xor", "x.$(y)"),
        **_rows(EXACT, "isnan isinf isfinite signbit logical_not", "x.$()"),
        **_rows(EXACT, "& | ^ << >>", "x $ y", "x $ 3", "3 $ x", "x $ i"),
        **_rows(EXACT, "bitwise_and bitwise_or bitwise_xor", "x.$(y)"),
        **_rows(EXACT, "~x x.bitwise_not()", "$"),
    },
    "signs and choices": {
        **_rows(EXACT, "neg negative abs absolute sign square reciprocal", "torch.$(x)"),
        **_rows(EXACT, "floor ceil trunc round positive conj", "torch.$(x)"),
        **_rows(EXACT, "-x +x abs(x) x.copysign(y) x.copysign(-0.0) x.where(m,y)", "$"),
        **_rows(EXACT, "1.7 n w i -1e9 300", "torch.where(m, x, $)", "x.masked_fill(m, $)"),
        **_rows(ANY_ZERO, "minimum maximum fmin fmax min max", "x.$(y)", "x.$(w)", "x.$(1.7)"),
        **_rows(ANY_ZERO, "clamp clip", "x.$(-1.7, n)", "x.$(y, z)", "x.$(3, 2)"),
        **_rows(ANY_ZERO, "clamp_min clamp_max", "x.$(1.7)"),
        **_rows(ANY_ZERO, "F.relu(x) x.clone().relu_()", "$"),
    },
    "math": {
        **_rows(CLOSE, "sqrt rsqrt exp exp2 expm1 log log2 log10 log1p erf erfc", "torch.$(x)"),
        **_rows(CLOSE, "sin cos tan sinh cosh tanh sigmoid special.expit", "torch.$(x)"),
        **_rows(CLOSE, "sin cos tan sinh cosh tanh", "torch.a$(x)", "x.arc$()"),
        **_rows(CLOSE, "atan2 arctan2 hypot logaddexp logaddexp2", "x.$(y)"),
        **_rows(CLOSE, "silu gelu", "F.$(z)"),
    },
    "activations": {
        **_rows(ANY_ZERO, "relu6 hardtanh hardshrink softshrink", "F.$(x)"),
        **_rows(ANY_ZERO, "hardshrink softshrink", "F.$(x, 1.7)", "F.$(x, lambd=n)", "F.$(x, -1)"),
        **_rows(ANY_ZERO, "-1.7,n n,-1 0,1e9", "F.hardtanh(x, $)"),
        **_rows(EXACT, "1.7,n n,k", "F.threshold(x, $)", "torch.threshold(x, $)"),
        **_rows(EXACT, "leaky_relu(x) leaky_relu(x,n) rrelu(x) rrelu(x,0.1,n) softsign(x)", "F.$"),
        **_rows(EXACT, "z[0] one z[0,0] z[0,:2] w z", "F.prelu(x, $)"),
        **_rows(CLOSE, "elu celu selu mish softplus hardsigmoid hardswish logsigmoid", "F.$(x)"),
        **_rows(CLOSE, "elu celu softplus", "F.$(x, n)", "F.$(x, -1.7)", "F.$(z, 0)"),
        **_rows(CLOSE, "softplus(x,2,threshold=k) sigmoid(x) tanh(x) tanhshrink(z)", "F.$"),
        **_rows(CLOSE, "x x,0 x[:5],0 x,2", "F.glu($)"),
        **_rows(CLOSE, "tanh none other", "F.gelu(z, approximate='$')"),
    },
    "activations in place": {
        **_rows(CLOSE, "relu relu6 hardtanh leaky_relu rrelu elu celu", "F.$(-z, inplace=True)"),
        **_rows(CLOSE, "selu silu mish hardsigmoid hardswish", "F.$(-z, True)", "F.$(z, False)"),
        **_rows(CLOSE, "relu hardtanh leaky_relu rrelu elu celu selu", "F.$_(z.clone())"),
        **_rows(EXACT, "F.threshold(y,1,2,True) F.threshold_(y,3,4) torch.relu_(abs(x))", "$"),
        **_rows(EXACT, "x,0.0 x,n,False x,1.5,False x,training=False,inplace=True", "F.dropout($)"),
        **_rows(
            EXACT, "1d(x[None] 2d(x[None,None] 3d(x[None,None,None]", "F.dropout$, 0).sum() > 0"
        ),
        **_rows(
            EXACT, "F.alpha_dropout(x) F.feature_alpha_dropout(x) torch.dropout(x,n,False)", "$"
        ),
    },
    "conversions": {
        **_rows(EXACT, "float double half bfloat16 bool clone", "x.$()"),
        **_rows(EXACT, "long int short byte", "p.$()"),
        **_rows(EXACT, "x.to(x.dtype) x.to(w) x.type_as(w) tie.type_as(x)", "$"),
        **_rows(EXACT, "zeros_like ones_like", "torch.$(x)"),
        **_rows(EXACT, "1.7 n 1e9", "torch.full_like(x, $)", "x.clone().fill_($)"),
        **_rows(EXACT, "zero_() copy_(i) copy_(w) fill_(w)", "torch.empty_like(x).$"),
    },
}
_REDUCTIONS = {
    **_rows(CLOSE, "sum mean var std", "z.$(1)", "torch.$(z, dim=0, keepdim=True)"),
    **_rows(CLOSE, "z[:,:4].prod(1) z.softmax(1) F.log_softmax(z,dim=1) z.sum()", "$"),
    **_rows(CLOSE, "F.layer_norm(z,z.shape[1:],p[0],z[1])", "$"),
    **_rows(CLOSE, "softmax log_softmax softmin", "F.$(z, -1, dtype=torch.float32)", "F.$(z, 0)"),
    **_rows(CLOSE, "x.softmax(1,torch.float64) torch.softmax(i/999,1,dtype=z.dtype)", "$"),
    **_rows(CLOSE, "x,1 x.T,1 z,(0,1),True z,axis=0 x[:,:1],1 z,2", "torch.logsumexp($)"),
    **_rows(ANY_ZERO, "amin amax min max any all argmin argmax", "x.$(1)"),
    # On a GPU, PyTorch rounds each step of a 16-bit scan. These have one step, or exact ones.
    **_rows(CLOSE, "cumsum cumprod logcumsumexp", "z[:,:2].$(1)"),
    **_rows(CLOSE, "cumsum_ cumprod_", "z[:,:2].clone().$(1)"),
    **_rows(ANY_ZERO, "z.int().to(z.dtype).cumsum(1)", "$"),
    **_rows(ANY_ZERO, "cummax cummin", "x.$(1)"),
}
# As images, `z` has 2 of 6 channels each. The rows of `p` serve as parameters and statistics.
_IMAGES, _CHANNELS = "z.view(2,6,4,8)", "p[0,:6],p[1,:6]"
_NORMS = {
    "layers": {
        "p": CLOSE,
        **_rows(CLOSE, "(64,) [64],p[0] (6,64),p,n (6,) (64,),p", "F.rms_norm(z, $)"),
        **_rows(CLOSE, "F.rms_norm(z/999,[64]) F.rms_norm(x,[64]) F.layer_norm(z,64)", "$"),
        **_rows(CLOSE, f"3 1,{_CHANNELS},n 6,bias=p[0,:6] 4 2,p[0]", f"F.group_norm({_IMAGES}, $)"),
        **_rows(CLOSE, "F.group_norm(z,8) F.batch_norm(z,z[0],p[0],eps=n)", "$"),
        **_rows(
            CLOSE, "F.batch_norm(z[:1],None,None,training=True) F.instance_norm(z[...,None])", "$"
        ),
        **_rows(
            CLOSE,
            f"""None,None,None,None,True None,None,None,None,False {_CHANNELS},{_CHANNELS},False
            None,None,p[0,:6].float(),None,True,0.1,n p[2,:6],None,None,None,True
            p[3,:6].clone(),p[4,:6],z[0,:6],z[1,:6],True,n None,None,p[0],None,True""",
            f"F.batch_norm({_IMAGES}, $)",
            f"F.instance_norm({_IMAGES}, $)",
        ),
    },
    "losses": {
        **_rows(
            CLOSE,
            """z,t x,t,reduction='none' z,t,p[0],reduction='sum' z,t,p[0],ignore_index=-100
            z.T.view(4,16,6),t.expand(4,6).clamp(max=9),reduction='none' z,t*0+3,ignore_index=k
            z.view(2,3,64).view(6,64),t,p[0],reduction='none' z[0].view(1,64),t[:1]
            z[1],t[1] z,t[:5] z,t.float() z,t,p[0,:6] z,t,reduction='all'""",
            "F.cross_entropy($)",
            "F.nll_loss($)",
        ),
        **_rows(
            CLOSE,
            """z,t z,t,p[0] z,t,reduction='none' z,t,p[1],reduction='sum' z,p/99
            z.view(2,3,64).view(6,64),p/99,p[0],reduction='none'""",
            "F.cross_entropy($, label_smoothing=n)",
        ),
        **_rows(
            CLOSE,
            "z,p/99,reduction='sum' z,p,ignore_index=0 z,t,label_smoothing=2",
            "F.cross_entropy($)",
        ),
    },
    "vectors": {
        **_rows(CLOSE, "0 1 2 3 n -1 np.inf -np.inf", "torch.linalg.vector_norm(x, $, dim=1)"),
        **_rows(
            CLOSE, "z z,dim=(0,1),keepdim=True z,dtype=torch.float64", "torch.linalg.vector_norm($)"
        ),
        **_rows(CLOSE, "z z,'fro' z,1,1 z[0],k z,dim=(1,0) z[0],'fro'", "torch.linalg.norm($)"),
        **_rows(CLOSE, "norm() norm(1) norm(dim=-1,keepdim=True) norm(k,0) norm(2,2)", "z.$"),
        **_rows(CLOSE, "torch.norm(z,p=2,dim=1) torch.norm(x[:,:1]*1e30,dim=1)", "$"),
        **_rows(CLOSE, "z x z*0,eps=n z,1,0", "F.normalize($)"),
    },
}
_VIEWS = _rows(
    EXACT,
    """reshape(-1) reshape(a.shape) view(2,3,2,2,5) flatten(2) flatten(1,1) permute(3,1,0,2)
    transpose(1,3) swapaxes(0,2) movedim(1,3) moveaxis(0,0) unsqueeze(1) squeeze() squeeze(0)
    broadcast_to((2,*a.shape)) expand(2,*a.shape) flip(1) contiguous() detach() data mT
    is_contiguous() numel() is_floating_point() dim() size(1) to(a.dtype) float() half() clone()
    select(0,0).select(0,0).t() positive() conj() __pos__() neg() relu() sigmoid()""",
    "a.$",
)
_VIEWS |= _rows(
    EXACT, "a[...] a[:,1:] torch.zeros_like(a) a.masked_fill(a>0,1) 2/a a**2 1.0**a", "$"
)
_VIEWS |= _rows(EXACT, "copy.copy(a) copy.deepcopy(b)", "$")
_VIEWS |= _rows(CLOSE, "sum(1) amax(1,True) argmax(1) max(1) softmax(1) sigmoid()", "a.$")
_LAYERS = _rows(
    CLOSE,
    """elu(a) relu6(a) logsigmoid(a) softshrink(a) hardshrink(a) rrelu(a) threshold(a,0,1) mish(a)
    hardswish(a) hardsigmoid(a) softplus(a) prelu(a,a[0,:,0,0]) glu(a[...,:4]) normalize(a)
    gelu(a,approximate='tanh') rms_norm(a,a.shape[-1:]) layer_norm(a,a.shape[1:]) group_norm(a,1)
    batch_norm(a,None,None,training=True) instance_norm(a) dropout(a,0)""",
    "F.$",
)
_LAYERS |= _rows(CLOSE, "a.logsumexp(1) a.norm(dim=1) a.softmax(1,torch.float64)", "$")
# What goes to PyTorch, because its result has steps or errors that kernels do not copy.
_UNFUSED = {"sign", "floor_divide"}
_UNFUSED_IN_16_BITS = {
    "fused products": {"add", "sub"},
    "division and powers": {"power"},
    "signs and choices": {"masked_fill", "where"},
    "activations": {"hardtanh"},
    "losses": {"cross_entropy", "nll_loss"},
    "layers": {"batch_norm", "instance_norm"},
    "conversions": {"fill_", "full_like"},
    "reductions": {"prod", "log_softmax"},
}
_BY_LAYOUT = "group_norm", "batch_norm", "rms_norm"
_DTYPES = "float32", "float16", "bfloat16", "float64", "int32", "uint8", "bool"


def _library(torch):
    return {"torch": torch, "F": torch.nn.functional, "np": np, "copy": copy, "operator": operator}


def _tensors(torch_on, name):
    dtype, random = getattr(torch_on.torch, name), np.random.default_rng(0)
    x, y, z = 3 * random.normal(size=(3, 6, 64))
    edges = [0.0, -0.0, 1, -4, 2, 1.703125, np.inf, -np.inf, np.nan]
    if dtype.is_floating_point:
        x[:2].flat[:81], y[:2].flat[:81] = np.array([*itertools.product(edges, repeat=2)]).T
        x[2, :3] = 1.7, 300, 1e-6
    else:
        x, y, z = ((each * 9).astype("int64") * (each > -3) for each in (x, y, z))
    typed = {"x": x, "y": y, "z": z, "p": abs(z) + 1, "one": [1.3]}
    others = {"i": random.integers(-3000, 3000, x.shape, "int32"), "m": z > 1, "w": np.float32(2.3)}
    others["t"] = np.array([5, 63, -100, 0, 3, 17])
    # Rounded to float32 first, these fall half-way between two 16-bit floats.
    others["tie"] = np.array([1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40])
    return lambda: {
        **{key: torch_on.put(value).to(dtype) for key, value in typed.items()},
        **{key: torch_on.put(value) for key, value in others.items()},
        "n": 0.37,
        "k": 3,
    }


def _unfused(group, dtype):
    """None for integers, many of whose operations go to PyTorch."""
    more = _UNFUSED_IN_16_BITS.get(group, ()) if "16" in dtype else ()
    return {*_UNFUSED, *more} if "float" in dtype else None


@pytest.mark.parametrize(
    ("group", "dtype"),
    [
        (group, dtype)
        for group, dtype in itertools.product(_ELEMENTWISE, _DTYPES)
        if "activations" not in group or dtype in ("float32", "bfloat16", "int32")
    ],
)
def test_pytorchs_elementwise_functions(torch_on, group, dtype):
    library, arguments = _library(torch_on.torch), _tensors(torch_on, dtype)
    assert_as_eager(_ELEMENTWISE[group], arguments, library, _unfused(group, dtype))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8"])
def test_pytorchs_reductions(torch_on, dtype):
    library, arguments = _library(torch_on.torch), _tensors(torch_on, dtype)
    assert_as_eager(_REDUCTIONS, arguments, library, _unfused("reductions", dtype))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("group", _NORMS)
def test_pytorchs_norms(torch_on, group, dtype):
    library, arguments = _library(torch_on.torch), _tensors(torch_on, dtype)
    assert_as_eager(_NORMS[group], arguments, library, _unfused(group, dtype))


def test_every_name_of_pytorchs_that_fuses_has_a_row():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    rows = " ".join(itertools.chain(*_ELEMENTWISE.values(), *_NORMS.values(), _REDUCTIONS, _VIEWS))
    modules = torch, torch.nn.functional, torch.special
    names = {name for name in torch_api.NN_FUNCTIONS if any(hasattr(m, name) for m in modules)}
    names |= set(torch_api.LINALG)
    names |= {name for name in torch_api.METHODS if hasattr(torch.Tensor, name)}
    # A method that works in place is made from the function, in one way for all of them.
    names -= {f"{name}_" for name in torch_api.FUNCTIONS}
    names -= set(torch_indexing.METHODS)  # test_gathers.py has these
    assert names - set(re.findall(r"\.(\w+)\(", rows)) == set()


_SHAPE = 2, 3, 4, 5
_LAYOUTS = {
    "C": lambda a: a,
    "transposed": lambda a: a.reshape(2, 4, 3, 5).swapaxes(1, 2),
    "channels last": lambda a: a.reshape(2, 4, 5, 3).swapaxes(1, 3).swapaxes(2, 3),
    "F": lambda a: a.reshape(5, 4, 3, 2).swapaxes(0, 3).swapaxes(1, 2),
    "strided": lambda a: a.reshape(2, 3, 5, 4).swapaxes(2, 3)[:, :, :, :1],
    "short": lambda a: a.reshape(1, 3, 1, 40)[..., :5],
}


def _laid_out(put, broadcast):
    def arguments():
        numbers = np.random.default_rng(0).normal(size=_SHAPE).astype("float32")
        made = [cut(put(numbers)) for cut in _LAYOUTS.values()]
        return dict(zip("abcdefg", [*made, broadcast(made[2][:, :, :1], _SHAPE)], strict=True))

    return arguments


def _with_first(rows, name):
    return {re.sub(r"\ba\b", name, row): closeness for row, closeness in rows.items()}


_PAIRS = {f"{x} + {y}": EXACT for x, y in itertools.permutations("abcdefg", 2)}


@pytest.mark.parametrize("name", "abcdeg")
def test_pytorchs_views_and_strides(torch_on, name):
    library = _library(torch_on.torch)
    arguments = _laid_out(torch_on.put, torch_on.torch.broadcast_to)
    rows = _VIEWS | _LAYERS if name in "bcg" else _VIEWS
    assert_as_eager(_with_first(rows, name), arguments, library, {"select", *_BY_LAYOUT})


def test_pytorchs_strides_for_mixed_layouts(torch_on):
    rows = _PAIRS | _rows(EXACT, "b*f+a*f torch.where(f>0,c,b) f.addcmul(d,c) a.lerp(b,0.2)", "$")
    rows |= {"b * f + torch.cat([-b[..., 2:], b[..., :2]], -1) * f": EXACT}
    arguments = _laid_out(torch_on.put, torch_on.torch.broadcast_to)
    assert_as_eager(rows, arguments, _library(torch_on.torch), {"cat"})


_NUMPYS_VIEWS = {
    **_rows(EXACT, "reshape(-1) ravel() flatten() copy() squeeze() T real round()", "a.$"),
    **_rows(EXACT, "astype('float32',copy=False) astype('int8') transpose() swapaxes(0,2)", "a.$"),
    **_rows(EXACT, "copy array asarray asanyarray real imag flip zeros_like ones_like", "xp.$(a)"),
    **_rows(EXACT, "around transpose squeeze shape ndim size ravel", "xp.$(a)"),
    **_rows(EXACT, "moveaxis(a,0,2) expand_dims(a,1) broadcast_to(a,(2,*a.shape))", "xp.$"),
    **_rows(EXACT, "full_like(a,2) where(a>0,a,1) clip(a,-1,1) reshape(a,a.shape)", "xp.$"),
    **_rows(EXACT, "+a -a a[...] a[:,::-1]*2 a[0,0,0,0]", "$"),
    **_rows(CLOSE, "sum(1) max(1,keepdims=True) argmax(1) std(1)", "a.$"),
    **_rows(CLOSE, "a a,axis=1 a,1,-1,True a,np.inf,2 a,'fro',(0,1) a,2", "xp.linalg.norm($)"),
}


@pytest.mark.parametrize("name", [*"abcdeg", "pairs"])
@pytest.mark.parametrize("xp", ["numpy", "cupy-gpu"], indirect=True)
def test_numpys_and_cupys_views_and_strides(xp, name):
    rows = _PAIRS if name == "pairs" else _with_first(_NUMPYS_VIEWS, name)
    assert_as_eager(rows, _laid_out(xp.array, xp.broadcast_to), {"xp": xp}, {"imag"})


def test_a_transformers_pieces_are_one_kernel_each(torch_on):
    torch = torch_on.torch

    def rms_norm(x, gain):
        wide = x.float()
        return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * gain

    def swiglu(x, gain):
        return torch.nn.functional.silu(x) * gain

    for function in (rms_norm, swiglu, lambda x, gain: (x / 8 + gain).softmax(-1)):
        arrays = floats(4, 64), floats(64)
        compare(function, lambda x: torch_on.put(x).bfloat16(), *arrays, kernels=1)


def test_pytorchs_complex_views(torch_on):
    def conjugated(z):
        view = z.conj()
        z *= 2
        return view + z, z * z.conj(), z.real * z.imag

    compare(conjugated, torch_on.put, np.array([1 + 2j, -3j]))


def test_a_write_through_an_alias_reaches_the_tensor(torch_on):
    @jit
    def triple(x):
        for y in (+x, x.detach(), x.data, x.contiguous(), x.to(x.dtype), x.conj(), x.flatten()):
            y *= 3
        x.data -= 1

    triple(x := torch_on.put(np.ones(2)))
    assert x.tolist() == [3**7 - 1] * 2
    assert triple.explain(x).kernel_count == 1


def test_a_write_that_overlaps_its_operand_is_pytorchs_own(torch_on):
    refused = "x[1:].add_(x[:-1]) x[1:].copy_(x[:-1]) x.__isub__(x[0]) head.mul_(tail)"
    traced = jit(lambda x: (x[:, 0].add_(x[:, 1]), x.mul_(x)))

    def arguments():
        other = torch_on.put(floats(5))
        return {"x": torch_on.put(floats(4, 6)), "head": other[:-1], "tail": other[1:]}

    assert_as_eager(dict.fromkeys(refused.split(), EXACT), arguments, {})
    assert {step.kind for step in traced.explain(arguments()["x"]).steps} == {"kernel"}


def test_numbers_that_do_not_fit_a_tensor(torch_on):
    rows = "x.fill_(1e50) x.byte().fill_(n*200) x.byte().fill_(1-n)".split()
    rows += ["x.char().masked_fill(x>0,(x>-99).sum()*50)", "x.fill_(x*2)"]
    if torch_on.put(floats(1)).is_cpu:  # a GPU's bad index ends the process
        rows += ["x[(x/0*0).long()]", "((x*1e30).long(),(x/0*0).int(),(x*9).half().int())"]
    arguments = lambda: {"x": torch_on.put(floats(6)), "n": 2}
    assert_as_eager(dict.fromkeys(rows, EXACT), arguments, {}, unfused=None)


def test_one_channels_last_image_keeps_its_layout(torch_on):
    torch = torch_on.torch

    def arguments():
        pixels = torch_on.put(floats(4, 5, 3))
        return {"a": pixels[None].permute(0, 3, 1, 2), "b": pixels.permute(2, 0, 1)[None]}

    rows = _rows(EXACT, "a b", "torch.cat([$,$],1),torch.nn.functional.pad($,(1,1))")
    assert_as_eager({f"({row})": EXACT for row in rows}, arguments, {"torch": torch}, unfused=None)


def test_a_detached_result_records_no_gradient(torch_on):
    x = torch_on.put(np.ones(2)).requires_grad_()
    with torch_on.torch.no_grad():
        results = jit(lambda x: (x.detach(), x.data[1:], +x))(x)
    assert [each.requires_grad for each in results] == [False, False, True]
