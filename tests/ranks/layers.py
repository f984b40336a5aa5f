"""Training and layers over several ranks, against one process that does it all."""

import numpy as np
import pytest
import wootz.core as mx
from ranks.values import of_each
from support import assert_close, assert_equal, get, put, wide
from wootz import nn, optimizers
from wootz.nn.layers.distributed import shard_inplace, shard_linear
from wootz.nn.utils import clip_grad_norm_sharded
from wootz.utils import tree_flatten


def network(inputs=4, hidden=8):
    mx.random.seed(0)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, 4))


def trained(model, rows, prepare, compiled=False):
    """The parameters after ten steps on those rows of each batch."""
    optimizer = optimizers.SGD(0.1, momentum=0.9)
    optimizer.init(model.trainable_parameters())
    gradient = nn.value_and_grad(model, lambda x: ((model(x) - mx.sin(x)) ** 2).mean())

    def step(x):
        optimizer.update(model, prepare(gradient(x)[1]))

    state = [model.state, optimizer.state]
    call = mx.compile(step, state, state) if compiled else step
    for batch in of_each(10, (16, 4)):
        call(put(batch[rows]))
        mx.eval(state)
    return [value for _, value in tree_flatten(model.parameters())]


def check_data_parallel_training_reaches_the_weights_of_one_process(rank, size):
    expected = trained(network(), slice(None), lambda gradients: gradients)
    for compiled in [False, True]:
        weights = trained(network(), slice(rank, None, size), nn.average_gradients, compiled)
        for own, alone in zip(weights, expected, strict=True):
            assert_close(own, get(alone), 16)
            assert_equal(mx.distributed.all_gather(own[None]), [get(own)] * size)


def check_fully_sharded_training_does_too(rank, size):
    expected = trained(network(), slice(None), lambda g: optimizers.clip_grad_norm(g, 0.3)[0])
    for compiled in [False, True]:
        model = network()
        model.layers[0] = nn.fully_shard(model.layers[0])
        model = nn.fully_shard(model)
        assert nn.fully_shard(model) is model
        shards = trained(
            model, slice(rank, None, size), lambda g: clip_grad_norm_sharded(g, 0.3)[0], compiled
        )
        for own, alone in zip(shards, expected, strict=True):
            assert_close(own, np.split(get(alone), size)[rank], 16, scale=1)


def check_a_fully_sharded_module(rank, size):
    mx.random.seed(0)
    table, x = nn.Embedding(8, 4), mx.ones(4, mx.bfloat16)
    expected = get(x @ table.weight.astype(mx.bfloat16).T)
    sharded = nn.fully_shard(table, compute_dtype=mx.bfloat16)
    assert_equal(sharded.as_linear(x), expected)
    gradient = nn.value_and_grad(sharded, lambda: sharded.as_linear(x * rank).sum())()[1]
    assert gradient["module"]["weight"].dtype == table.weight.dtype == mx.float32
    assert_equal(gradient["module"]["weight"], np.full((8 // size, 4), (size - 1) / 2))

    norm = nn.fully_shard(nn.BatchNorm(4, momentum=1))
    mx.eval(norm(mx.arange(8.0).reshape(2, 4)))
    assert_equal(norm.module.running_mean, np.split(np.arange(2, 6), size)[rank])


def check_average_gradients(rank, size):
    values = of_each(size, (40,))
    x, mean = put(values[rank]), wide(values).mean(0)
    tree = {"a": [x[:6].reshape(2, 3), x[6], x[:0]], "b": x, "c": {}, "d": (x[7:9],)}
    tree["half"] = mx.full(2, 60000, mx.float16)
    for limit, sums in [(0, 5), (32, 3), (1 << 20, 2)]:
        got = nn.average_gradients(tree, all_reduce_size=limit, communication_stream=mx.cpu)
        assert [kernel.kind for kernel in mx.planned_kernels(got)].count("all_sum") == sums
        flat = [*got["a"], got["b"], got["d"][0]]
        for own, want in zip(
            flat, [mean[:6].reshape(2, 3), mean[6], mean[:0], mean, mean[7:9]], strict=True
        ):
            assert_close(own, want, scale=1)
        assert (got["half"].dtype, got["half"].tolist()) == (mx.float16, [60000] * 2)


def check_tensor_parallel_layers(rank, size):
    x = put(of_each(3, (64,)))
    for quantized, segments in [(False, 1), (False, [0.25]), (True, 2), (True, [128])]:
        whole = network(64, 512)
        if quantized:
            nn.quantize(whole, group_size=32)
        first = shard_linear(whole.layers[0], "all-to-sharded", segments=segments)
        last = shard_linear(whole.layers[2], "sharded-to-all", segments=segments)
        assert first.weight.shape[0] == 512 // size
        model = nn.Sequential(first, nn.Tanh(), last)
        assert_close(model(x), get(whole(x)), 16)
        of_input = [mx.grad(lambda x, m=m: (m(x) ** 2).sum())(x) for m in [model, whole]]
        assert_close(of_input[0], get(of_input[1]), 32)
        if quantized:
            assert not tree_flatten(model.unfreeze().trainable_parameters())
            continue
        own, full = (
            nn.value_and_grad(m, lambda m=m: (m(x) ** 2).sum())()[1] for m in [model, whole]
        )
        whole.update(full)
        shard_inplace(whole.layers[0], "all-to-sharded", segments=segments)
        shard_inplace(whole.layers[2], "sharded-to-all", segments=segments)
        for (_, got), (_, want) in zip(
            tree_flatten(own), tree_flatten(whole.parameters()), strict=True
        ):
            assert_close(got, get(want), 32)


def check_new_sharded_layers(rank, size):
    mx.random.seed(rank)
    for first, last in [
        (nn.AllToShardedLinear, nn.ShardedToAllLinear),
        (nn.QuantizedAllToShardedLinear, nn.QuantizedShardedToAllLinear),
    ]:
        model = nn.Sequential(first(64, 256), last(256, 3))
        assert "input_dims=256, output_dims=3, bias=True" in repr(model)
        y = model(mx.ones(64))
        assert_equal(mx.distributed.all_gather(y[None]), [get(y)] * size)
        with pytest.raises(
            ValueError, match=f"output_dims must divide among {size} ranks, and is 7"
        ):
            first(64, 7)


def check_shard_inplace(rank, size):
    values = of_each(2, (12, 4))
    module = nn.Module()
    module.weight, module.bias, module.other = put(values), put(values[..., 0]), put(values)
    shard_inplace(module, lambda path, _: {"weight": (1, [4]), "bias": -1}.get(path))
    rows = [np.split(part, size, 1)[rank] for part in np.split(values, [4], 1)]
    assert_equal(module.weight, np.concatenate(rows, 1))
    assert_equal(module.bias, np.split(values[..., 0], size, 1)[rank])
    assert_equal(module.other, values)
    for segments, error in [(5, "no 5 equal"), ([3], "must divide among"), ([9, 2], "must rise")]:
        with pytest.raises(ValueError, match=error):
            shard_inplace(nn.Linear(4, 12), "all-to-sharded", segments=segments)


def check_a_shard_does_not_keep_the_whole(rank, size):
    before = mx.get_active_memory()
    layer = nn.Linear(512, 512)
    mx.eval(layer)
    shard_inplace(layer, "all-to-sharded")
    mx.eval(layer)
    assert mx.get_active_memory() - before < 1.2 * 4 * 512 * 512 / size
