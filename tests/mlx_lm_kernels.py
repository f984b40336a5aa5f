"""Checks the Metal kernels in the installed mlx-lm, and prints what is wrong.

It runs under `wootz run`, with the name of a device.
"""

import importlib
import sys
import traceback
import types

import mlx.core as mx
import mlx_lm  # noqa: F401
import numpy as np
import support
from custom_kernels import check
from mlx import nn
from support import put, rounded, wide

mx.set_default_device(getattr(mx, sys.argv[1]))
RUNS = support.on_gpu()
DTYPES = ["float32", "float16", "bfloat16"] if RUNS else ["bfloat16"]
rng = np.random.default_rng(0)


def module(name):
    """One of mlx-lm's, which takes the paths that it would on a Mac."""
    as_on_a_mac = types.SimpleNamespace(**vars(mx) | {"default_device": lambda: mx.gpu})
    mx.metal.is_available = lambda: True
    sys.modules["mlx_lm.utils"].mx = as_on_a_mac
    loaded = importlib.import_module(f"mlx_lm.{name}")
    loaded.mx = as_on_a_mac
    return loaded


def normal(dtype, *shapes, scale=1):
    values = [wide(rounded(scale * rng.standard_normal(shape), dtype)) for shape in shapes]
    return values, [put(each, dtype) for each in values]


def match(results, expected, roundings=16, **options):
    """A half is computed in float32, so it is off by its own roundings alone."""
    for result, values in zip(results, expected, strict=True):
        allowed = roundings if result.dtype == mx.float32 else 2
        check([result], [values], allowed, ["sm_90a"], **options)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def normed(x, eps=1e-5):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def bit_linear(dtype):
    # The second has more rows of threadgroups than CUDA has along y.
    for batch, invert in [(3, False), (4100, True)][: 1 + RUNS]:
        layer = module("models.bitlinear_layers").BitLinear(200, 64, False, invert)
        packed = rng.integers(0, 3, (4, 16, 200))
        layer.weight = put((packed << 2 * np.arange(4)[:, None, None]).sum(0), "uint8")
        layer.weight_scale = put([0.5], dtype)
        (x,), (ours,) = normal(dtype, (batch, 200))
        match([layer(ours)], [x @ (packed.reshape(64, 200) - 1).T * (2 if invert else 0.5)])


def gated_delta(dtype):
    kernels = module("models.gated_delta")
    cases = [(128, 0, 0, "_xtree"), (128, 0, 0, ""), (64, 0, 1, ""), (32, 1, 0, ""), (64, 1, 1, "")]
    for depth, vector, masked, suffix in [*cases, (96, 0, 0, "")]:
        keys = (2, 5, 2, depth)
        (q, k, v), ours = normal(dtype, keys, keys, (2, 5, 4, 24), scale=depth**-0.5)
        shapes = (2, 5, 4, depth)[: 3 + vector], (2, 5, 4), (2, 4, 24, depth)
        (g, beta, state), more = normal("float32", *shapes, scale=0.5)
        mask = rng.random((2, 5)) < (0.6 if masked else 2)
        results = getattr(kernels, f"gated_delta_kernel{suffix}")(
            *ours, *more, mx.array(mask) if masked else None
        )
        q, k, y = q.repeat(2, 2), k.repeat(2, 2), np.zeros(v.shape)
        for b, t in np.argwhere(mask):
            decayed = state[b] * g[b, t].reshape(4, 1, -1)
            error = v[b, t] - np.einsum("hvk,hk->hv", decayed, k[b, t])
            state[b] = decayed + np.einsum("h,hv,hk->hvk", beta[b, t], error, k[b, t])
            y[b, t] = np.einsum("hvk,hk->hv", state[b], q[b, t])
        match(results, [y, state])


def state_space(dtype):
    (x, b, c, skip), ours = normal(dtype, (2, 1, 4, 12), (2, 1, 2, 64), (2, 1, 2, 64), 4)
    (log_a, dt, bias, state), more = normal("float32", 4, (2, 1, 4), 4, (2, 4, 12, 64))
    update = module("models.ssm").ssm_update
    results = update(ours[0], more[0], *ours[1:], *more[1:], (0.001, 100.0))
    dt = np.logaddexp(dt + bias, 0)[:, 0, :, None, None]
    b, c = (each[:, 0].repeat(2, 1)[:, :, None] for each in (b, c))
    state = np.exp(-np.exp(log_a)[:, None, None] * dt) * state + x[:, 0, ..., None] * dt * b
    match(results, [(state * c).sum(-1)[:, None] + x * skip[:, None], state])


def rwkv(dtype):
    values, ours = normal(dtype, *[(2, 3, 2, 64)] * 6, (2, 2, 64, 64), scale=0.3)
    state, ys = values.pop(), []
    for r, w, k, v, a, b in np.moveaxis(values, 2, 0)[..., None, :]:
        state = state * w + v.mT * k + (state * a).sum(-1, keepdims=True) * b
        ys.append((state * r).sum(-1))
    match(module("models.rwkv7").wkv7_kernel(*ours), [np.stack(ys, 1), state])


def distillation(dtype):
    losses = module("tuner.losses")
    for vocabulary in [9001, 4096, 100][: 3 if RUNS else 1]:
        logits, ours = normal(dtype, (2, 150, vocabulary), (2, 150, vocabulary))
        q, p = map(softmax, logits)
        q_over_mean, p_over_mean = np.log(2 * q / (p + q)), np.log(2 * p / (p + q))
        kl_q, kl_p = (q * q_over_mean).sum(-1), (p * p_over_mean).sum(-1)
        for loss, expected, gradient in [
            (losses.kl_div_loss, (p * np.log(p / q)).sum(-1), q - p),
            (losses.js_div_loss, (kl_p + kl_q) / 2, q * (q_over_mean - kl_q[..., None]) / 2),
        ]:
            value, gradients = mx.vjp(loss, ours, [mx.ones((2, 150), ours[0].dtype)])
            # They subtract logarithms of sums, which are near 10.
            match(value, [expected], scale=10 if dtype == "float32" else None)
            match(gradients[:1], [gradient], 64)


def attention_residuals(dtype):
    (raw, partial), ours = normal(dtype, (3, 2, 5, 700), (2, 5, 700))
    (weight,), (our_weight,) = normal("float32", 700, scale=0.03)
    kernels = module("models.kimi_k3")
    blocks = kernels.ResidualBlocks(1e-5)
    blocks.raw, blocks.inv_rms = ours[0], put((normed(raw) / raw)[..., 0])
    both = np.concatenate([raw, partial[None]])
    expected = (softmax(normed(both) @ weight, 0)[..., None] * both).sum(0)
    match([kernels._attn_res_mix(blocks, ours[1], our_weight, 1e-5)], [expected])


def sinkhorn(_):
    matrices = wide(np.float32(rng.random((300, 4, 4))))
    result = module("models.deepseek_v41")._sinkhorn(put(matrices), iters=3, eps=put([1e-6]))
    for axis in [1, 2, 1, 2, 1]:
        matrices = matrices / (matrices.sum(axis, keepdims=True) + 1e-6)
    match([result], [matrices])


def attention_norms(dtype):
    kernels = module("kernels")
    (qkvg, x), ours = normal(dtype, (2, 3, 2 * 5 * 48), (2, 3, 3, 48))
    heads = normed(qkvg[..., : 5 * 48].reshape(2, 3, 5, 48)) * np.repeat([2, 1], [3, 2])[:, None]
    sizes = {"n_heads": 3, "n_kv_heads": 2, "head_dim": 48, "eps": 1e-5, "query_scale": 2.0}
    match(kernels.qk_norm(ours[0], **sizes), np.split(heads, [3], 2))
    angles = (4 + np.arange(3))[:, None, None] * 100.0 ** (-np.arange(24) / 24)
    turned = (heads.view(np.complex128) * np.exp(1j * angles)).view(np.float64)
    results = kernels.qk_norm_rope(ours[0], **sizes, rope_base=100.0, offset=4)
    match(results, np.split(turned, [3], 2), 32)
    result = kernels.rms_norm_sigmoid_gate(ours[1].swapaxes(1, 2), ours[0][..., -144:], eps=1e-5)
    match([result], [normed(x).reshape(2, 3, 144) * sigmoid(qkvg[..., -144:])])


def residual_norms(dtype):
    kernels, norm = module("kernels"), nn.RMSNorm(600)
    (branch, post, pre), (our_branch, our_post, norm.weight) = normal(dtype, (5, 600), 600, 600)
    (stream, alpha, beta), ours = normal("float32", (5, 600), 600, 600)
    match([kernels.pre_norm(ours[0], norm, dtype=our_branch.dtype)], [normed(stream) * pre])
    options = {"alpha": ours[1], "beta": ours[2], "post_weight": our_post, "post_eps": 1e-5}
    total = alpha * stream + beta * normed(branch * post)
    for following in [None, norm]:
        results = kernels.norm_add_norm(our_branch, ours[0], **options, next_norm=following)
        # It rounds the branch to its dtype on the way.
        match([results[0].astype(our_branch.dtype)], [total])
    match(results[1:], [normed(total) * pre])


def experts(dtype):
    kernels = module("kernels")
    (logits, bias), ours = normal("float32", (11, 70), 70)
    scores = sigmoid(logits / 2)
    picks = np.argsort(-scores - bias)[:, :3]
    weights = np.take_along_axis(scores, picks, 1)
    weights *= 2 / weights.sum(1, keepdims=True)
    results = kernels.expert_routing(*ours, top_k=3, multiplier=0.5, score_eps=0.0, route_scale=2.0)
    match(results, [picks, weights])
    (outputs, gain), ours = normal(dtype, (11, 3, 600), 600)
    result = kernels.post_expert_norm_combine(ours[0], results[1], norm_weight=ours[1], eps=1e-5)
    match([result], [(normed(outputs * gain) * weights[..., None]).sum(1)])


def architectures():
    """A step with a cache gives what the whole sequence does."""
    sizes = {"hidden_size": 128, "num_hidden_layers": 2, "vocab_size": 100, "rms_norm_eps": 1e-5}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
    text = sizes | {
        "post_norm_eps": 1e-5,
        "rope_parameters": {"rope_theta": 1e4},
        "layer_rope_theta": [1e4, 0],
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 4,
        "final_logit_softcapping": 20.0,
        "output_multiplier": 1.0,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "moe_hidden_size": 64,
        "moe_intermediate_size": 64,
    }
    tokens = mx.array(rng.integers(0, 100, (1, 7)))
    for name, config in [
        ("bitnet", sizes | {"intermediate_size": 256}),
        ("muse_spark", {"text_config": text}),
    ]:
        code = module(f"models.{name}")
        model = code.Model(code.ModelArgs(name, **config))
        model.apply(lambda a: mx.random.randint(0, 2, a.shape).astype(a.dtype) * 0x82, is_packed)
        cache = module("models.cache").make_prompt_cache(model)
        model(tokens[:, :-1], cache=cache)
        step, whole = model(tokens[:, -1:], cache=cache), wide(support.get(model(tokens)))
        assert np.isfinite(whole).all() and whole.std() > 0.1
        support.assert_close(step.astype(mx.bfloat16), whole[:, -1:], 4)


def is_packed(_module, _name, value):
    return isinstance(value, mx.array) and value.dtype == mx.uint8


CHECKS = [bit_linear, gated_delta, state_space, rwkv, distillation, attention_residuals, sinkhorn]
CHECKS += [attention_norms, residual_norms, experts]

if __name__ == "__main__":
    cases = [(each, dtype) for each in CHECKS for dtype in DTYPES] + [(architectures,)] * RUNS
    for each, *arguments in cases:
        try:
            each(*arguments)
        except Exception:
            print(each.__name__, *arguments, traceback.format_exc(-4))
    print("Done.")
