"""`no_grad`, `inference_mode` and autocast inside and around a traced function, against eager."""

import pytest

import numbajit as jit

torch = pytest.importorskip("torch", reason="needs PyTorch")
F, assert_close = torch.nn.functional, torch.testing.assert_close


def state(place):
    autocasts = torch.is_autocast_enabled(place)
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocasts


def test_modes_are_replayed_across_branches_and_errors(place):
    @torch.no_grad()
    def doubled(x):
        return x * 2 + 1

    @torch.inference_mode()
    def tripled(x):
        return x * 3 + 1

    @jit
    def function(x, rows):
        with torch.autocast(place, torch.bfloat16), torch.no_grad():
            y = x @ x if x.sum() > 0 else x @ -x
            y = y.reshape(-1, int(rows.sum()))
        return y, x @ x, doubled(x), tripled(x)

    before = state(place)
    for sign, rows in [(1, 2), (1, 2), (-1, 2), (1, 3), (-1, 2), (1, 3), (1, 2)]:
        given = torch.rand(4, 4, device=place) * sign, torch.tensor([rows], device=place)
        if rows == 3:
            with pytest.raises(RuntimeError, match="shape"):
                function(*given)
        else:
            got, expected = function(*given), function.py_func(*given)
            assert_close(got, expected)
            assert [x.is_inference() for x in got] == [False, False, False, True]
        assert state(place) == before
    assert not function.explain(*given).is_live
