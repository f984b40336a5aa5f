"""What every optimizer shares: its state, its schedules, and the walk over the parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import wootz.core as mx
from wootz._clipping import clipped, squared_norm
from wootz.nn import Module
from wootz.utils import tree_map, tree_map_with_path, tree_merge

Schedule = Callable[[mx.array], mx.array]
Rate = float | mx.array | Schedule
State = dict[str, Any]


class Optimizer:
    """Turns gradients into new parameters. Subclasses define `init_single` and `apply_single`.

    `state` has the step, each scheduled value, and a dict for each parameter at that parameter's
    own path. Its containers change in place, so it can be given to `compile` before the first step.
    """

    def __init__(self, schedulers: dict[str, Schedule] | None = None) -> None:
        self._state: State = {"step": mx.array(0, mx.uint64)}
        self._schedulers = dict(schedulers or {})

    @property
    def state(self) -> State:
        """The tree of all that it remembers. It can be saved, and assigned again."""
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        self._state = state

    @property
    def step(self) -> mx.array:
        """How many updates there have been."""
        step: mx.array = self.state["step"]
        return step

    @property
    def learning_rate(self) -> mx.array:
        """The rate of the latest update. It can be assigned, but a schedule overrides that."""
        rate: mx.array = self.state["learning_rate"]
        return rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: float | mx.array) -> None:
        self.state["learning_rate"] = mx.array(learning_rate, mx.float32)

    def _maybe_schedule(self, name: str, value: Rate) -> None:
        """Puts a number in the state, or the values of a function of the step."""
        if callable(value):
            self._schedulers[name] = value
            value = value(self.step)
        self.state[name] = mx.array(value, mx.float32)

    def init_single(self, parameter: mx.array, state: State) -> None:
        """Fills the empty state of one parameter."""
        raise NotImplementedError(f"{type(self).__name__} must define init_single")

    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        """Updates one parameter's state, and returns its new value."""
        raise NotImplementedError(f"{type(self).__name__} must define apply_single")

    def init(self, parameters: State) -> None:
        """Makes the state of each parameter that has none. An update does this by itself."""
        if isinstance(parameters, list | tuple):
            got = type(parameters).__name__
            raise ValueError(f"{type(self).__name__}: expected a dict of parameters, got a {got}")
        self._grow(self.state, parameters)

    def _grow(self, state: Any, tree: Any) -> Any:
        """`state`, changed in place if it can be, with a dict for each array of `tree`."""
        if isinstance(tree, dict):
            for key, child in tree.items():
                state[key] = self._grow(state.get(key, {}), child)
        elif isinstance(tree, list | tuple):
            state = state if isinstance(state, list) else list(state)
            state += [{} for _ in tree[len(state) :]]
            for index, child in enumerate(tree):
                state[index] = self._grow(state[index], child)
        elif not isinstance(state, dict):
            raise ValueError(
                "a parameter at the top has the name of a value in the optimizer's state"
            )
        elif not state:
            self.init_single(tree, state)
        return state

    def apply_gradients(self, gradients: Any, parameters: Any) -> Any:
        """The new values of the parameters that have gradients. `parameters` may have more."""
        self.init(tree_map(lambda _, parameter: parameter, gradients, parameters))
        for name, schedule in self._schedulers.items():
            self.state[name] = mx.array(schedule(self.step), mx.float32)
        self.state["step"] = self.step + 1
        return tree_map(self.apply_single, gradients, parameters, self.state)

    def update(self, model: Module, gradients: State) -> None:
        """Takes one step, and gives the model its new parameters."""
        model.update(self.apply_gradients(gradients, model))


class MultiOptimizer(Optimizer):
    """Gives each parameter to the first optimizer whose `filter(path, array)` accepts it.

    The last optimizer has no filter, and takes the rest.
    """

    def __init__(
        self,
        optimizers: Sequence[Optimizer],
        filters: Sequence[Callable[[str, mx.array], bool]] = (),
    ) -> None:
        super().__init__()
        if len(filters) != len(optimizers) - 1:
            raise ValueError(
                f"MultiOptimizer: expected a filter for all but the last of {len(optimizers)} "
                f"optimizers, got {len(filters)}"
            )
        self.optimizers, self.filters = list(optimizers), list(filters)

    @property
    def state(self) -> State:
        return {"states": [each.state for each in self.optimizers]}

    @state.setter
    def state(self, state: State) -> None:
        if len(state.get("states", ())) != len(self.optimizers):
            raise ValueError(f"MultiOptimizer: expected {len(self.optimizers)} entries in 'states'")
        for each, own in zip(self.optimizers, state["states"], strict=True):
            each.state = own

    @property
    def step(self) -> mx.array:
        return self.optimizers[0].step

    @property
    def learning_rate(self) -> mx.array:
        return self.optimizers[0].learning_rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: float | mx.array) -> None:
        for each in self.optimizers:
            each.learning_rate = learning_rate

    def _shares(self, tree: Any) -> list[tuple[Optimizer, Any]]:
        """Each optimizer, and the tree with `{}` for the arrays that are not its own."""

        def owner(path: str, x: mx.array) -> int:
            chosen = (i for i, accepts in enumerate(self.filters) if accepts(path, x))
            return next(chosen, len(self.filters))

        owners = tree_map_with_path(owner, tree)
        return [
            (each, tree_map(lambda x, chosen, i=i: x if chosen == i else {}, tree, owners))
            for i, each in enumerate(self.optimizers)
        ]

    def init(self, parameters: State) -> None:
        for each, share in self._shares(parameters):
            each.init(share)

    def apply_gradients(self, gradients: Any, parameters: Any) -> Any:
        merged = None
        for each, share in self._shares(gradients):
            merged = tree_merge(merged, each.apply_gradients(share, parameters))
        return merged


def clip_grad_norm(grads: Any, max_norm: float) -> tuple[Any, mx.array]:
    """The gradients, scaled down to a joint norm of at most `max_norm`, and their norm before."""
    return clipped(grads, mx.sqrt(squared_norm(grads)), max_norm)
