"""Neural networks: modules, layers, losses and initializers."""

from wootz.nn import init as init
from wootz.nn import layers as layers
from wootz.nn import losses as losses
from wootz.nn import utils as utils
from wootz.nn.layers import *  # noqa: F403
from wootz.nn.utils import average_gradients as average_gradients
from wootz.nn.utils import value_and_grad as value_and_grad
