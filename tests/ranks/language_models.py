"""mlx-lm's own ways to divide a model, against the undivided model."""

import importlib.util
import sys

import wootz
import wootz.core as mx
from wootz import nn

wootz.alias_mlx()
# Its `__init__` imports transformers, which takes seconds and which the models do not need.
sys.modules.setdefault(
    "mlx_lm", importlib.util.module_from_spec(importlib.util.find_spec("mlx_lm"))
)
llama, ministral3, caches = (
    importlib.import_module(f"mlx_lm.models.{name}") for name in ["llama", "ministral3", "cache"]
)


def tiny(family, **options):
    mx.random.seed(0)
    arguments = family.ModelArgs(
        "tiny",
        128,
        8,
        256,
        8,
        1e-5,
        300,
        tie_word_embeddings=False,
        num_key_value_heads=4,
        **options,
    )
    model = family.Model(arguments)
    # Without this, the untrained layers drown the last token and the model repeats itself.
    model.model.embed_tokens.weight *= 8
    return model


def generated(model):
    cache = caches.make_prompt_cache(model)
    # As in mlx-lm, the prompt only fills the cache.
    model(mx.arange(5)[None], cache=cache)
    mx.eval([each.state for each in cache])
    tokens = [5]
    for _ in range(8):
        tokens.append(model(mx.array([tokens[-1:]]), cache=cache).argmax().item())
    assert len(set(tokens)) > 3
    return tokens


def check_a_tensor_parallel_llama_gives_the_same_tokens(rank, size):
    for quantized in [False, True]:
        model = tiny(llama)
        if quantized:
            nn.quantize(model, group_size=32)
        expected = generated(model)
        model.shard()
        assert model.layers[0].mlp.up_proj.weight.shape[0] == 256 // size
        assert generated(model) == expected


def check_a_pipeline_gives_the_same_tokens(rank, size):
    rope = {"rope_theta": 1e4, "llama_4_scaling_beta": 0.1, "original_max_position_embeddings": 64}
    model = tiny(ministral3, rope_parameters=rope)
    expected = generated(model)
    model.model.pipeline(mx.distributed.init())
    assert len(model.layers) == 8 // size
    assert generated(model) == expected
