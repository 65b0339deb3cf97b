"""Strings, against Python's `str`."""

import numpy as np
import pytest
from oracle import EFFORT

import numbajit as jit

pa = pytest.importorskip("pyarrow")

LETTERS = [*"aab  Z9'", *"éÉßİΣσǅŉ\u0301\u2003中😀"]


def words(rng, count, longest):
    text, sizes = "".join(rng.choice(LETTERS, count * longest)), rng.integers(0, longest + 1, count)
    return [text[at * longest : at * longest + size] for at, size in enumerate(sizes.tolist())]


def measured(choice, s, t, i, j):
    if choice < 4:
        return (len(s), s.find(t), s.count(t), s.rfind(t, i, j))[choice]
    if choice < 6:
        return s.find(t, i) if choice == 4 else s.count(t, i, j)
    flags = t in s, s == t, s < t, "b" >= s, s.startswith(t), s.endswith((t, "é"), i, j)
    flags += s.isalpha(), s in ("a", "é"), t in "aébZ", s != "", not s, s.isspace()
    return int(flags[choice - 6])


def built(choice, s, t, i, j):
    if choice < 3:
        return s.upper() if choice == 0 else s.lower() if choice == 1 else "¿" + s + t + str(i)
    if choice < 6:
        return s[i:j] if choice == 3 else s[i :: j or -1] if choice == 4 else (s + "wxyzé")[i]
    if choice < 9:
        return s.strip() if choice == 6 else s.strip(t) if choice == 7 else max(s, t, "a") * i
    return s.replace(t, "«»", j) if choice == 9 else "none" if choice == 10 else s.removesuffix(t)


def taken_apart(choice, s, t, i, j):
    if choice < 4:
        parts = s.split(None, i) if choice == 0 else s.rsplit(maxsplit=i)
        parts = s.split(t or "a", i) if choice == 2 else parts
        parts = s.rsplit(t or "a", i) if choice == 3 else parts
        return "|".join(parts) + str(len(parts)) + str(t in parts)
    if choice < 6:
        return "|".join(s.partition(t or " ") if choice == 4 else s.rpartition(t or " "))
    if choice == 6:
        return t.join(s.split("a")[i :: j or -1]) + s.split("b")[-1] + "-".join(s)
    return "|".join(s.replace("a", "\r").replace("b", "\n").splitlines(i > 0))


def dressed(choice, s, t, i, j):
    if choice < 2:
        return s.title() + s.capitalize() if choice else s.swapcase() + s.casefold()
    if choice == 2:
        return (s.replace("a", "-").zfill(i + 4) + s.center(j + 5, "é")).ljust(9).rjust(i * j, "*")
    if choice == 3:
        return "é*" * i + "aébZ9"[j] + chr(ord((s + "x")[0]) + 1)
    return f"{s.isupper():d}{s.islower():d}{s.istitle():d}{s.isnumeric():d}{s.isascii():d}"


@pytest.mark.parametrize(
    ("function", "choices"), [(measured, 18), (built, 12), (taken_apart, 8), (dressed, 5)]
)
def test_random_strings_agree_with_python(arrow, function, choices):
    rng, count = np.random.default_rng(choices), 20_000 * EFFORT
    columns = [rng.integers(0, choices, count).tolist(), words(rng, count, 7), words(rng, count, 2)]
    columns += rng.integers(-5, 5, (2, count)).tolist()
    found = arrow(function, *map(pa.array, columns)).to_pylist()
    wrong = [(case, got) for case, got in zip(zip(*columns), found) if got != function(*case)]
    assert wrong[:3] == []


def test_every_letter_changes_case_as_in_python(arrow):
    letters = [chr(code) for code in range(0x20000) if not 0xD800 <= code < 0xE000]
    both = lambda s: s.upper() + ("A" + s + "Σ " + s + "Σ").lower() + (s + "a" + s).title()
    assert arrow(both, pa.array(letters)).to_pylist() == list(map(both, letters))


def test_counting_an_argument(arrow, builds):
    count = lambda s, part: s.count(part)
    assert arrow(count, pa.array(["foo", "bar"]), "o").to_pylist() == [2, 0]
    assert arrow(count, pa.array(["foo", "bar"]), "ar").to_pylist() == [0, 1]
    assert len(builds) == 1


def test_nullable_strings_meet_plain_ones(arrow):
    def label(s, t, i):
        return np.nan if i > 2 else (s, "two", t)[i] if (s == t) is not None else "neither"

    columns = ["a", "a", "a", None, "a"], ["b"] * 5, [0, 1, 2, 0, 3]
    assert arrow(label, *map(pa.array, columns)).to_pylist() == ["a", "two", "b", "neither", None]


def joined(a, b):
    return a[1:] + b if b is jit.NA or b else None


def test_results_with_nulls_and_of_any_length(arrow_scheduled):
    rng = np.random.default_rng(0)
    first = [None if rng.random() < 0.2 else s for s in words(rng, 4200, 20)] + ["é" * 900]
    second = [None if rng.random() < 0.2 else s for s in words(rng, 4200, 3)] + ["!"]
    expected = [a[1:] + b if a is not None and b else None for a, b in zip(first, second)]
    found = arrow_scheduled(joined, pa.array(["skipped", *first])[1:], pa.array(second))
    assert found.type == pa.string() and found.to_pylist() == expected


@pytest.mark.parametrize(
    "encode",
    [
        lambda a: a.cast(pa.large_string()),
        lambda a: a.cast(pa.string_view()),
        lambda a: pa.chunked_array([a[:3].dictionary_encode(), a[3:].dictionary_encode()]),
        lambda a: a.dictionary_encode(null_encoding="encode"),
    ],
)
def test_every_layout_of_strings(arrow, encode):
    values = ["skipped", None, None, "twelve bytes", "thirteen byté", "", None, "x" * 99]
    found = arrow(lambda s: s[-2:], encode(pa.array(values))[1:])
    assert found.to_pylist() == [s and s[-2:] for s in values[1:]]


def test_an_index_past_the_end_raises(arrow):
    with pytest.raises(IndexError, match="Index 1 is out of range"):
        arrow(lambda s: s[1], pa.array(["ab", None, "é"]))
