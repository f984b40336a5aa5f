"""nn.Module, and the transforms of a module's parameters."""

import copy
import weakref

import numpy as np
import pytest
import wootz.core as mx
from support import assert_close, assert_equal, get, put
from wootz import nn
from wootz.utils import tree_flatten

ALL = ["layers.0.weight", "layers.0.bias", "layers.2.weight", "extra.scale"]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(4, 3), nn.relu, nn.Linear(3, 2, bias=False)]
        self.extra, self._hidden, self.name = {"scale": mx.ones(2), "count": 3}, mx.ones(2), "net"

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x * self.extra["scale"] + self._hidden


def paths(tree):
    return [path for path, _ in tree_flatten(tree)]


def test_attributes_and_trees():
    net = Net()
    assert list(net) == ["layers", "extra", "_hidden"] and net.state is net
    assert paths(net.parameters()) == ALL
    assert sorted(dict(net.named_modules())) == ["", "layers.0", "layers.2"]
    assert net.leaf_modules()["layers"][2] is net.layers[2] is net.children()["layers"][2]
    assert (
        repr(net).splitlines()[1] == "  (layers.0): Linear(input_dims=4, output_dims=3, bias=True)"
    )
    net.name, net._hidden = mx.ones(1), None
    del net.extra
    assert list(net) == ["layers", "name"] and not hasattr(net, "extra")
    assert not any(module.training for module in net.eval().modules())
    clone = copy.deepcopy(net)
    clone.set_dtype(mx.float16)
    assert (clone.name.dtype, net.name.dtype, clone.training) == (mx.float16, mx.float32, False)


def test_a_module_is_freed_without_the_garbage_collector():
    net = Net()
    nn.value_and_grad(net, net.__call__), net.parameters(), repr(net)
    net = weakref.ref(net)
    assert net() is None


def test_freezing():
    net = Net().freeze()
    assert paths(net.trainable_parameters()) == []
    assert paths(net.unfreeze(keys="bias").trainable_parameters()) == ["layers.0.bias"]
    assert paths(net.unfreeze().freeze(recurse=False).trainable_parameters()) == ALL[:3]
    assert paths(nn.Sequential(nn.BatchNorm(2)).unfreeze().trainable_parameters()) == [
        "layers.0.weight",
        "layers.0.bias",
    ]
    with pytest.raises(KeyError, match="no parameter gain"):
        net.freeze(keys="gain", strict=True)


def test_updates():
    net = Net().update({"layers": [{"bias": mx.ones(3)}, {}]})
    assert_equal(net.layers[0].bias, np.ones(3))
    net.update_modules({"layers": [{}, {}, nn.Identity()]})
    assert isinstance(net.layers[2], nn.Identity)
    for wrong in {"other": mx.ones(1)}, {"extra": {"scale": 1.0}}, {"layers": [{}] * 4}:
        with pytest.raises(ValueError, match="cannot put"):
            net.update(wrong)
        net.update(wrong, strict=False)


@pytest.mark.parametrize("name", ["net.npz", "net.safetensors"])
def test_weights_in_files(tmp_path, name):
    net, file = Net(), tmp_path / name
    net.layers[0].set_dtype(mx.bfloat16)
    net.save_weights(file)
    pairs = tree_flatten(net.parameters())
    for (_, got), (_, saved) in zip(
        tree_flatten(Net().load_weights(file).parameters()), pairs, strict=True
    ):
        assert got.dtype == saved.dtype
        assert_equal(got, get(saved))
    for wrong, message in [
        (pairs[1:], "no values were given for layers.0.weight"),
        ([*pairs, ("more", mx.ones(1))], "has no parameters more"),
        ([*pairs[:3], (ALL[3], mx.ones(5))], r"shape \(2,\) for extra.scale, got \(5,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            net.load_weights(wrong)
        Net().load_weights(wrong, strict=False)


def test_gradients_of_a_module():
    net, x = Net().freeze(keys="bias"), put(np.arange(8).reshape(2, 4) / 4)
    weight = net.layers[0].weight
    value, gradients = nn.value_and_grad(net, lambda x: net(x).sum())(x)
    assert paths(gradients) == [ALL[0], *ALL[2:]] and net.layers[0].weight is weight
    assert_close(gradients["extra"]["scale"], get(net(x) - 1).sum(0), scale=4)
    recomputed = nn.value_and_grad(net, lambda x: nn.utils.checkpoint(net)(x).sum())(x)[1]
    as_argument = mx.grad(lambda model: model(x).sum())(net)
    for others in recomputed, as_argument:
        assert_close(others["layers"][0]["weight"], get(gradients["layers"][0]["weight"]))
    assert_close(value, get(net(x)).sum())
    assert net.layers[0].weight is weight and nn.average_gradients(gradients) is gradients


@pytest.mark.parametrize("mode", ["affine", "mxfp8"])
def test_quantizing_a_model(mode):
    model = nn.Sequential(nn.Embedding(9, 64), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 3))
    tokens = mx.array([1, 8, 3])
    expected, scores = get(model(tokens)), get(model.layers[0].as_linear(mx.ones(64)))
    choices = {"layers.0": True, "layers.1": {"bits": 8, "group_size": 32, "mode": mode}}
    nn.quantize(model, bits=8, mode=mode, class_predicate=lambda path, _: choices.get(path, False))
    kinds = [nn.QuantizedEmbedding, nn.QuantizedLinear, nn.ReLU, nn.Linear]
    assert [type(layer) for layer in model.layers] == kinds
    assert "layers.1.scales" not in paths(model.trainable_parameters())
    assert (model.layers[1].biases is None) == (mode != "affine")
    assert_close(model(tokens), expected, 0.1 * 2**23)
    assert_close(model.layers[0].as_linear(mx.ones(64)), scores, 0.1 * 2**23, scale=4)


def test_a_layer_that_quantizes_its_input():
    layer, x = (
        nn.Linear(64, 8, bias=False).to_quantized(mode="nvfp4", quantize_input=True),
        mx.ones((2, 64)),
    )
    expected = get(layer(x))
    assert layer.eval().weight.dtype == mx.uint32
    assert_equal(layer(x), expected)
    assert layer.train().weight.dtype == mx.float32 and "scales" not in layer
