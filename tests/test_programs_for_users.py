"""The example, the command and the code in the docs."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import wootz.core as mx
from gpt2 import Gpt2, distance_from_transformers
from support import assert_close, run_python

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CONFIG = {"n_layer": 2, "n_head": 4, "layer_norm_epsilon": 1e-5}
WIDTH, VOCABULARY = 64, 500


def random_weights():
    rng = np.random.default_rng(0)
    shapes = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (32, WIDTH)}
    layers = {"ln_1": [1], "ln_2": [1], "attn.c_attn": [1, 3], "attn.c_proj": [1, 1]}
    layers |= {"mlp.c_fc": [1, 4], "mlp.c_proj": [4, 1]}
    named = {f"h.{i}.{name}": size for i in range(2) for name, size in layers.items()}
    for name, size in (named | {"ln_f": [1]}).items():
        shapes[f"{name}.weight"] = [WIDTH * n for n in size]
        shapes[f"{name}.bias"] = [WIDTH * size[-1]]
    return {name: 0.3 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def gpt2_in_float64(weights, tokens):
    def norm(x, name):
        x = (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][tokens].astype(np.float64) + weights["wpe.weight"][: len(tokens)]
    for layer in ("h.0", "h.1"):
        parts = np.split(linear(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn"), 12, 1)
        heads = []
        for q, k, v in zip(parts[:4], parts[4:8], parts[8:], strict=True):
            scores = np.tril(np.exp(q @ k.T / 4))
            heads.append(scores @ v / scores.sum(1)[:, None])
        x = x + linear(np.hstack(heads), f"{layer}.attn.c_proj")
        h = linear(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        h = h / (1 + np.exp(-np.sqrt(8 / np.pi) * (h + 0.044715 * h**3)))
        x = x + linear(h, f"{layer}.mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T


def test_gpt2_and_its_cache():
    weights, prompt = random_weights(), [5, 499, 17, 0, 42]
    model = Gpt2(weights, CONFIG)
    tokens = prompt + list(model.generate(prompt, 12))
    expected = gpt2_in_float64(weights, tokens)
    assert_close(model.logits(mx.array(tokens), model.new_cache(17)), expected, 64)
    assert tokens[5:] == expected[4:-1].argmax(1).tolist()


@pytest.mark.gpu
def test_gpt2_matches_transformers():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=4, vocab_size=5000, initializer_range=0.05)
    theirs = transformers.GPT2LMHeadModel(config)
    model = Gpt2(theirs.state_dict(), config.to_dict())
    assert distance_from_transformers(model, theirs, list(range(0, 5000, 50))) < 1e-4


def test_info():
    printed = run_python("-m", "wootz", "info", WOOTZ_NUM_THREADS="3", WOOTZ_CACHE_DIR="/no/cache")
    assert re.search(rf"instruction set +{mx.cpu_targets()[0]}\nthreads +3\ngpu ", printed)
    assert "/no/cache (0 kernels" in printed


def test_demo():
    printed = run_python("-m", "wootz", "demo")
    assert "layer_norm: 1 kernel" in printed and "block_masked_mm" in printed
    assert printed.count("ms, NumPy") == 5


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    exec("\n".join(blocks), {})


@pytest.mark.cpu
def test_the_cpp_in_the_docs_compiles():
    text = "".join(page.read_text() for page in PAGES)
    blocks = re.findall(r"```cpp\n(.*?)```", text, re.DOTALL)
    assert blocks
    source = "#include <wootz/wootz.h>\nint main() {{" + "}{".join(blocks) + "}}"
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT / 'include'}", "-xc++", "-"]
    subprocess.run(command, input=source, text=True, check=True)
