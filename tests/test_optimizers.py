"""Each optimizer against its paper's rule in float64. `s` is the rule's state, and `t` the step."""

from collections import defaultdict

import numpy as np
import pytest
import wootz.core as mx
from support import assert_close, get, put
from wootz import nn, optimizers

RATE = 0.125


def average(s, name, new, decay):
    s[name] = decay * s[name] + (1 - decay) * new
    return s[name]


def nesterov(p, g, s, t):
    g = g + 0.1 * p
    s["v"] = 0.9 * s["v"] + g
    return g + 0.9 * s["v"]


def adagrad(p, g, s, t):
    s["v"] += g * g
    return g / (np.sqrt(s["v"]) + 1e-8)


def adadelta(p, g, s, t):
    change = g * np.sqrt(s["u"] + 1e-6) / np.sqrt(average(s, "v", g * g, 0.9) + 1e-6)
    average(s, "u", change**2, 0.9)
    return change


def adam(p, g, s, t=np.inf):
    m, v = average(s, "m", g, 0.9) / (1 - 0.9**t), average(s, "v", g * g, 0.999) / (1 - 0.999**t)
    return m / (np.sqrt(v) + 1e-8)


def adamax(p, g, s, t):
    s["v"] = np.maximum(0.999 * s["v"], abs(g))
    return average(s, "m", g, 0.9) / (s["v"] + 1e-8)


def lion(p, g, s, t):
    direction = np.sign(0.9 * s["m"] + 0.1 * g)
    average(s, "m", g, 0.99)
    return direction + 0.1 * p


def adafactor(p, g, s, t):
    if g.ndim == 2:
        rows, columns = (average(s, axis, (g * g).sum(axis), 1 - t**-0.8) for axis in (1, 0))
        v = np.outer(rows, columns) / rows.sum()
    else:
        v = average(s, "v", g * g, 1 - t**-0.8)
    u = g / np.sqrt(v)
    return u / max(1, np.sqrt((u * u).mean())) * np.sqrt((p * p).mean())


def muon(p, g, s, t):
    g = g + 0.01 * p
    change = 0.05 * g + 0.95 * average(s, "v", g, 0.95)
    if p.ndim == 1:
        return change
    left, values, right = np.linalg.svd(change / (np.linalg.norm(change) + 1e-7), False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right * np.sqrt(5 / 3)


RULES = [
    ("SGD", {}, lambda p, g, s, t: g),
    ("SGD", {"momentum": 0.9, "dampening": 0.9}, lambda p, g, s, t: average(s, "v", g, 0.9)),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}, nesterov),
    ("RMSprop", {}, lambda p, g, s, t: g / (np.sqrt(average(s, "v", g * g, 0.99)) + 1e-8)),
    ("Adagrad", {}, adagrad),
    ("AdaDelta", {}, adadelta),
    ("Adam", {}, lambda p, g, s, t: adam(p, g, s)),
    ("AdamW", {"bias_correction": True}, lambda p, g, s, t: adam(p, g, s, t) + 0.01 * p),
    ("Adamax", {}, adamax),
    ("Lion", {"weight_decay": 0.1}, lion),
    ("Adafactor", {"relative_step": False}, adafactor),
    ("Muon", {}, muon),
]


@pytest.mark.parametrize(("name", "options", "rule"), RULES)
def test_rules(name, options, rule):
    rng, optimizer = np.random.default_rng(0), getattr(optimizers, name)(RATE, **options)
    expected = [rng.standard_normal(shape) for shape in [(5, 3), (4,)]]
    states = [defaultdict(float) for _ in expected]
    ours = {"all": [put(p) for p in expected]}
    apply = mx.compile(optimizer.apply_gradients, optimizer.state, optimizer.state)
    for t in range(1, 5):
        gradients = [rng.standard_normal(p.shape) for p in expected]
        ours = apply({"all": [put(g) for g in gradients]}, ours)
        expected = [
            p - RATE * rule(p, g, s, t) for p, g, s in zip(expected, gradients, states, strict=True)
        ]
    for got, exact in zip(ours["all"], expected, strict=True):
        assert_close(got, exact, 32)
    assert optimizer.step.item() == 4


def test_state_keeps_dtypes_and_can_be_restored():
    layer, first, second = nn.Linear(2, 2), optimizers.Adam(0.1), optimizers.Adam(0.5)
    layer.set_dtype(mx.bfloat16)
    first.update(layer, {"bias": mx.ones(2)})
    assert {layer.bias.dtype, first.state["bias"]["m"].dtype} == {mx.bfloat16}
    second.state = first.state
    second.learning_rate = 0
    before = get(layer.weight)
    second.update(layer, layer.parameters())
    assert (get(layer.weight) == before).all() and second.step.item() == 2
    assert list(second.state) == ["step", "learning_rate", "bias", "weight"]


def test_a_subclass():
    class Counting(optimizers.Optimizer):
        def init_single(self, parameter, state):
            state["count"] = mx.array(0)

        def apply_single(self, gradient, parameter, state):
            state["count"] += 1
            return parameter - gradient * state["count"]

    optimizer, p = Counting(), {"w": mx.array(9.0)}
    for _ in range(3):
        p = optimizer.apply_gradients({"w": mx.array(1.0)}, p)
    assert p["w"].item() == 3


def test_several_optimizers():
    both = optimizers.MultiOptimizer(
        [optimizers.SGD(1), optimizers.SGD(2)], [lambda path, _: path == "l.1"]
    )
    p = {"l": [mx.array(1.0), mx.array(2.0)], "w": mx.array(3.0)}
    result = both.apply_gradients(p, p)
    assert [x.item() for x in (*result["l"], result["w"])] == [-1, 0, -3]
    both.state = both.state
    assert [state["step"].item() for state in both.state["states"]] == [1, 1]


def test_schedules():
    o, steps = optimizers.schedulers, np.arange(6)
    for schedule, expected in [
        (o.exponential_decay(2, 0.5), 2 * 0.5**steps),
        (o.step_decay(2, 0.5, 2), 2 * 0.5 ** (steps // 2)),
        (o.cosine_decay(3, 4, 1), 2 + np.cos(np.pi * steps.clip(0, 4) / 4)),
        (
            o.join_schedules([o.linear_schedule(0, 4, 2), o.linear_schedule(3, 1, 2)], [2]),
            [0, 2, 3, 2, 1, 1],
        ),
    ]:
        assert_close(mx.stack([schedule(step) for step in range(6)]), expected)
        optimizer, one = optimizers.SGD(schedule), {"w": mx.array(1.0)}
        assert_close(
            mx.stack([1 - optimizer.apply_gradients(one, one)["w"] for _ in steps]), expected
        )


def test_clipping():
    gradients = {"a": mx.full(1, 300, mx.float16), "b": [mx.array(400.0)]}
    clipped, norm = optimizers.clip_grad_norm(gradients, 5)
    assert norm.item() == 500 and clipped["a"].dtype == mx.float16
    assert_close(clipped["b"][0], 4)
    assert optimizers.clip_grad_norm(gradients, 1000)[0]["a"].item() == 300


@pytest.mark.parametrize(
    "call",
    [
        lambda: optimizers.SGD(1, nesterov=True),
        lambda: optimizers.RMSprop(1, eps=-1),
        lambda: optimizers.Adam(1, (0.9, 1)),
        lambda: optimizers.Adafactor(relative_step=False),
        lambda: optimizers.MultiOptimizer([optimizers.SGD(1)] * 2),
        lambda: optimizers.linear_schedule(0, 1, 0),
        lambda: optimizers.join_schedules([], []),
    ],
)
def test_errors(call):
    with pytest.raises(ValueError, match=r"^\w+: "):
        call()
