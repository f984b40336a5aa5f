"""Other projects' code, as it comes from PyPI."""

import array_api_extra as xpx
import einops.array_api as einops
import numpy as np
import pytest
import wootz.core as mx
from support import assert_close, on_gpu, run_python

GENERATE = """
import sys
import mlx.core as mx
from mlx import nn
from mlx_lm.generate import generate_step
from mlx_lm.models import llama

mx.set_default_device(getattr(mx, sys.argv[1]))
mx.random.seed(0)
options = {"num_key_value_heads": 2, "tie_word_embeddings": False}
model = llama.Model(llama.ModelArgs("llama", 64, 4, 128, 4, 1e-5, 300, **options))
nn.quantize(model)
tokens = list(range(250))
# This crosses the length at which the cache grows.
tokens += [token for token, _ in generate_step(mx.array(tokens), model, max_tokens=12)]
at_once = model(mx.array(tokens[:-1])[None])[0, 249:].argmax(-1).tolist()
print(at_once == tokens[250:], len(set(at_once)) > 1)
"""


def test_mlx_lm_generates_with_a_cache_what_it_would_without():
    assert (
        run_python("-m", "wootz", "run", "-c", GENERATE, "gpu" if on_gpu() else "cpu")
        == "True True\n"
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda x: einops.reduce(x, "a (b 3) c -> c (a b)", "max"),
        lambda x: einops.repeat([x, x], "l a b c -> a b (c 2) l"),
        lambda x: xpx.cov(x[0]),
        lambda x: xpx.pad(xpx.create_diagonal(x[0, 0]), 1),
        lambda x: xpx.setdiff1d(x[0, 0], x[0, 0, :2]),
        lambda x: xpx.nan_to_num(xpx.sinc(x / 7) / x),
        lambda x: xpx.at(x * 1)[x > 3].add(5),
    ],
)
def test_array_api_libraries(call):
    values = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4)
    assert_close(call(mx.array(values)), call(values), 8)
