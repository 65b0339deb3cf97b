"""Seeded programs that read and change outside state in many ways, against the plain function."""

import copy
import os
import random

import numpy as np
import pytest
from tracing.comparing import assert_alike

import numbajit as jit

EFFORT = int(os.environ.get("NUMBAJIT_TEST_EFFORT", "1"))
WORLD = """
import collections, dataclasses, functools, itertools, operator, os, random, types
import numpy as np

class Base:
    shared = {0}
    def inherited(self):
        return plain

class Thing(Base):
    def __init__(self):
        self.own, self._hidden, self.items = {0}, {0}, [{0}, {0}]
    def inherited(self):
        return super().inherited()
    @property
    def computed(self):
        return self._hidden
    @computed.setter
    def computed(self, value):
        self._hidden = value
    def __getitem__(self, n):
        return self.items[n]
    def __setitem__(self, n, value):
        self.items[n] = value
    def __iter__(self):
        yield from self.items
    def __call__(self):
        return self.own

class Slotted:
    __slots__ = ("slot",)

class Keys(dict):
    def __getattr__(self, name):
        return self[name]
    def __setattr__(self, name, value):
        self[name] = value

@dataclasses.dataclass
class Settings:
    field: object

def closure(kept):
    def get():
        return kept
    def put(value):
        nonlocal kept
        kept = value
    return get, put

def put_plain(value):
    global plain
    plain = value

def defaulted(value={0}):
    return value

plain, thing, slotted, keys, settings = {0}, Thing(), Slotted(), Keys(key={0}), Settings({0})
slotted.slot, module, space = {0}, types.ModuleType("module"), types.SimpleNamespace()
module.member, table, queue = {0}, {{"a": [{0}], "b": {{1: {0}}}}}, collections.deque([{0}], 2)
get, put = closure({0})
getters = [get, functools.partial(getattr, thing, "own"), lambda: module.member]
ticks, generator = itertools.count(), random.Random(0)
os.environ["NUMBAJIT_TEST_STATE"] = "1"
"""
# Each place: the ways to read it, and the ways to store {} in it.
PLACES = [
    (["plain", "globals()['plain']", "thing.inherited()"], ["put_plain({})"]),
    (
        ["thing.own", "vars(thing)['own']", "thing()", "getters[1]()"],
        ["thing.own = {}", "thing.__dict__['own'] = {}", "setattr(thing, 'own', {})"],
    ),
    (["thing.shared", "type(thing).shared"], ["Base.shared = {}", "Thing.shared = {}"]),
    (["thing.computed", "operator.attrgetter('computed')(thing)"], ["thing.computed = {}"]),
    (
        ["thing[0]", "sum(thing)", "[*thing][-1]", "thing.items[:1][0]"],
        ["thing[0] = {}", "thing.items = [{}]", "thing.items.append({})"],
    ),
    (["slotted.slot"], ["slotted.slot = {}", "object.__setattr__(slotted, 'slot', {})"]),
    (["keys.key", "keys.get('key')"], ["keys.key = {}", "keys.update(key={})"]),
    (["settings.field", "dataclasses.replace(settings).field"], ["settings.field = {}"]),
    (["get()", "getters[0]()"], ["put({})", "getters[0] = lambda kept={}: kept"]),
    (["module.member", "next(map(lambda f: f(), getters[2:]))"], ["module.member = {}"]),
    (
        ["getattr(space, 'maybe', 3)", "len(vars(space))"],
        ["space.maybe = {}", "vars(space).pop('maybe', {})"],
    ),
    (
        ["table['a'][-1]", "sum(item for item in table['a'])", "dict(**table)['a'][0]"],
        ["table['a'][0] = {}", "table['a'] += [{}]", "table['a'] = [{}]"],
    ),
    (["table['b'][1]", "sum(table['b'].values())"], ["table['b'][1] = {}", "table['b'][2] = {}"]),
    (["queue[0]", "functools.reduce(operator.add, queue)"], ["queue.append({})"]),
    (["defaulted()"], ["defaulted.__defaults__ = ({},)"]),
    (["thing.inherited()"], ["Thing.inherited = lambda self, kept={}: kept"]),
    (
        ["float(os.environ['NUMBAJIT_TEST_STATE'])", "len(os.getenv('NUMBAJIT_TEST_STATE'))"],
        ["os.environ['NUMBAJIT_TEST_STATE'] = str(int(np.sum({})))"],
    ),
]
DRAWS = "next(ticks)", "generator.randrange(5)"
# Few shapes of expression, so that few kernels are compiled.
STEPS = "y = y + {}", "y = y + {}", "y = y + ({} if y[0] % 2 else x)", "x += {}"


def _program(rng):
    """The body's lines, and for each call what is run before it."""
    places = rng.sample(PLACES, 3)
    is_pure, lines = rng.random() < 0.5, ["y = x + 1"]
    for _ in range(rng.randint(2, 4)):
        reads, writes = rng.choice(places)
        if is_pure or rng.random() < 0.5:
            read = rng.choice(reads if is_pure or rng.random() < 0.8 else DRAWS)
            lines.append(rng.choice(STEPS).format(read))
        else:
            value = rng.choice(["4.0", "y", "float(y[0])", f"{rng.choice(reads)} + 1"])
            lines.append(rng.choice(writes).format(value))
    changes = []
    for _ in range(10):
        reads, writes = rng.choice(places)
        value = rng.choice([f"{rng.randrange(9)}.0", f"np.full(2, {rng.randrange(9)}.0)"])
        in_place = f"held = {reads[0]}\nif isinstance(held, np.ndarray): held += 1"
        changes.append(rng.choice(["", "", in_place, rng.choice(writes).format(value)]))
    body = "\n    ".join(["def body(x):", *lines, "return y"])
    return body, changes, [reads[0] for reads, _ in places]


def _seen(decorator, first, body, changes, reads):
    world = {"__name__": "world"}
    exec(WORLD.format(first) + body, world)
    function, seen = decorator(world["body"]), []
    for call, change in enumerate(changes):
        exec(change, world)
        x = np.array([call % 3, 5.0])
        seen.append(copy.deepcopy([function(x), x, *(eval(read, world) for read in reads)]))
    return seen


@pytest.mark.parametrize("seed", range(40 * EFFORT))
def test_a_random_program_equals_the_plain_function_in_every_call(seed, monkeypatch):
    monkeypatch.setenv("NUMBAJIT_TEST_STATE", "1")
    rng = random.Random(seed)
    program = rng.choice(["2.0", "np.ones(2)"]), *_program(rng)
    print(*program, sep="\n")
    assert_alike(_seen(jit, *program), _seen(lambda function: function, *program))
