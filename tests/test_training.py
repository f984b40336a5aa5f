"""Whole training steps, on the models of the examples."""

import gc

import numpy as np
import pytest
import wootz.core as mx
from digits import DigitsNet
from language_model import LanguageModel, trainer
from support import run_python
from test_programs_for_users import ROOT
from wootz import nn, optimizers


def batches(name):
    """A model, and 20 batches that it can learn something from."""
    rng = np.random.default_rng(0)
    mx.random.seed(0)
    if name == "transformer":
        text = np.frombuffer((ROOT / "README.md").read_bytes(), np.uint8).astype(np.int32)
        windows = text[rng.integers(len(text) - 65, size=(20, 8, 1)) + np.arange(65)]
        return LanguageModel(), mx.array(windows[..., :-1]), mx.array(windows[..., 1:])
    labels = rng.integers(10, size=(20, 32))
    images = rng.random((10, 8, 8, 1))[labels] + rng.standard_normal((20, 32, 8, 8, 1)) / 2
    return DigitsNet(dropout=0), mx.array(images), mx.array(labels)


@pytest.mark.parametrize("name", ["transformer", "cnn"])
def test_twenty_steps_match_pytorch(name):
    torch = pytest.importorskip("torch")
    from trainers import to_torch, torch_step, wootz_step

    torch.backends.cudnn.allow_tf32 = False
    model, inputs, targets = batches(name)
    theirs, ours = torch_step(model), wootz_step(model)
    expected = [
        theirs(to_torch(x), to_torch(y)).item() for x, y in zip(inputs, targets, strict=True)
    ]
    losses = [ours(x, y).item() for x, y in zip(inputs, targets, strict=True)]
    print(f"{name}: largest difference {np.abs(np.subtract(losses, expected)).max():.1e}")
    np.testing.assert_allclose(losses, expected, rtol=0, atol=1e-3)


def update_of(model):
    optimizer = optimizers.AdamW(1e-3, bias_correction=True)
    both = nn.value_and_grad(
        model, lambda x, y: nn.losses.cross_entropy(model(x), y, reduction="mean")
    )

    def update(x, y):
        loss, gradients = both(x, y)
        optimizer.update(model, gradients)
        return loss

    return update, [model.state, optimizer.state]


@pytest.mark.parametrize("name", ["transformer", "cnn"])
def test_compiling_a_step_changes_nothing(name):
    def losses(compiled):
        model, inputs, targets = batches(name)
        update, state = update_of(model)
        step = mx.compile(update, state, state) if compiled else update
        return [step(x, y).item() for x, y in zip(inputs, targets, strict=True)]

    plain = losses(False)
    np.testing.assert_allclose(losses(True), plain, rtol=0, atol=1e-4)
    assert plain[-1] < 0.7 * plain[0]


@pytest.mark.parametrize("compiled", [True, False])
def test_memory_stays_flat_over_a_thousand_steps(compiled):
    model = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm(32), nn.Dropout(), nn.Linear(32, 4))
    update, state = update_of(model)
    state.append(mx.random.state)
    step, held = mx.compile(update, state, state) if compiled else update, []
    gc.collect()
    for number in range(1050):
        mx.eval(step(mx.random.normal((16, 8)), mx.arange(16) % 4), state)
        if number in (49, 1049):
            held.append((mx.get_active_memory(), mx.get_cache_memory(), mx.counters().plans_made))
    assert held[0] == held[1]


def test_pruned_blocks_stay_zero():
    model, text = LanguageModel(1, 64), mx.arange(500) % 7
    model.prune(0.5)
    step = trainer(model, text, 30)
    losses = [step().item() for _ in range(30)]
    assert losses[-1] < losses[0] / 4
    assert (model.blocks[0].up.weight != 0).mean().item() == 0.5


def test_the_digits_example():
    pytest.importorskip("sklearn"), pytest.importorskip("tqdm")
    assert float(run_python(ROOT / "examples/digits.py").split()[-1].rstrip("%")) >= 97


@pytest.mark.cpu
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_a_step_compiles_for_the_gpu(architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    results = []
    for model, inputs, targets in (
        batches("cnn"),
        (LanguageModel(1, 64, 1), *batches("transformer")[1:]),
    ):
        model.set_dtype(mx.bfloat16)
        mx.eval(model, inputs := inputs[0].astype(mx.bfloat16) if inputs.ndim == 5 else inputs[0])
        update, state = update_of(model)
        results += [update(inputs, targets[0]), state]
    assert mx.precompile(results, architecture=architecture) > 20
