// The rules of gathers, scatters, sorts and searches.

#include "transforms/rules.h"
#include "wootz/indexing.h"
#include "wootz/sort.h"

namespace wootz::transforms {
namespace {

using family::Scatter;

/// The elements that a gather reads or a scatter writes.
struct Picks {
  array from(const array& a) const { return gather(a, indices, axes, position); }
  array onto(const array& base, const array& values, Update update = Update::Add) const {
    return scatter(base, indices, values, axes, update, position);
  }
  /// For each element of an array like `base`, the sum of the values that go there.
  array totals(const array& base, const array& values) const {
    return onto(zeros(base.shape(), values.dtype()), values);
  }

  ArrayList indices;
  Axes axes;
  int position;
};

template <class Parameters>
Picks picks_of(const Parameters& parameters, const ArrayList& inputs) {
  const auto count = static_cast<ptrdiff_t>(parameters.axes.size());
  return {{inputs.end() - count, inputs.end()}, parameters.axes, parameters.position};
}

/// The picks of all examples, and the axis that runs over the examples in what they pick.
template <class Parameters>
std::pair<Picks, int> batched_picks(const Parameters& parameters, const Batch& at, bool source_batched) {
  const size_t first = at.inputs.size() - parameters.axes.size();
  const bool indices_batched =
      std::find(at.batched.begin() + first, at.batched.end(), true) != at.batched.end();
  Picks picks = picks_of(parameters, indices_batched ? at.spread() : at.inputs);
  for (int& axis : picks.axes) axis += source_batched ? 1 : 0;
  if (!indices_batched) {
    ++picks.position;
    return {picks, 0};
  }
  if (source_batched) {
    picks.indices.push_back(at.example_numbers(picks.indices[0].ndim()));
    picks.axes.push_back(0);
  }
  return {picks, picks.position};
}

void pull_gather(const Backward& at) {
  at.give(0, picks_of(at.primitive<primitive::Gather>(), at.inputs).totals(at.inputs[0], at.cotangent()));
}

ArrayList batch_gather(const Batch& at) {
  const auto [picks, axis] = batched_picks(at.primitive<primitive::Gather>(), at, at.batched[0]);
  return {moveaxis(picks.from(at.inputs[0]), axis, 0)};
}

/// The derivatives of a scatter's result with respect to its base and to its updates. A bool one
/// selects, and a missing one is 1.
std::array<std::optional<array>, 2> slopes(const Site& at, const array& result) {
  const Scatter& parameters = at.family<Scatter>();
  const Picks picks = picks_of(parameters, at.inputs);
  const array &base = at.inputs[0], &updates = at.inputs[1];
  const Dtype dtype = base.dtype();
  switch (parameters.mode) {
    case Scatter::Mode::Add: return {};
    case Scatter::Mode::Assign: {
      const array numbers = reshape(arange(updates.size()), updates.shape());
      const array last = picks.onto(full(base.shape(), -1, numbers.dtype()), numbers, Update::Assign);
      return {last < 0, parameters.distinct ? std::nullopt : std::optional(picks.from(last) == numbers)};
    }
    case Scatter::Mode::Multiply: {
      // The product of an update's fellows, which dividing the whole would not give at a zero.
      const array is_zero = updates == 0;
      const array divisors = where(is_zero, array(1, dtype), updates);
      const array other_zeros = picks.from(picks.totals(base, astype(is_zero, int32))) - is_zero;
      const array fellows = picks.from(picks.onto(base, divisors, Update::Multiply)) / divisors;
      return {picks.onto(ones_like(base), updates, Update::Multiply),
              where(other_zeros, array(0, dtype), fellows)};
    }
    default: {
      // Ties share equally, as in a reduction.
      const array stays = astype(base == result, dtype), wins = astype(updates == picks.from(result), dtype);
      const array ties = picks.onto(stays, wins);
      return {stays / ties, wins / picks.from(ties)};
    }
  }
}

array scaled(const array& t, const std::optional<array>& slope, bool backward) {
  if (!slope) return t;
  if (slope->dtype() == bool_) return where(*slope, t, array(0, t.dtype()));
  return t * (backward ? conjugate(*slope) : *slope);
}

void pull_scatter(const Backward& at) {
  const auto [of_base, of_updates] = slopes(at, at.outputs[0]);
  const array& t = at.cotangent();
  if (at.wants(0)) at.give(0, scaled(t, of_base, true));
  if (at.wants(1)) at.give(1, scaled(picks_of(at.family<Scatter>(), at.inputs).from(t), of_updates, true));
}

MaybeArrays push_scatter(const Forward& at) {
  if (at.family<Scatter>().mode == Scatter::Mode::Assign) return push_linear(at);
  const auto [of_base, of_updates] = slopes(at, at.outputs[0]);
  return {picks_of(at.family<Scatter>(), at.inputs)
              .onto(scaled(at.tangent_or_zeros(0), of_base, false),
                    scaled(at.tangent_or_zeros(1), of_updates, false))};
}

ArrayList batch_scatter(const Batch& at) {
  // In the order of `Scatter::Mode`.
  constexpr Update kUpdates[] = {Update::Assign, Update::Add, Update::Multiply, Update::Minimum,
                                 Update::Maximum};
  const Scatter& parameters = at.family<Scatter>();
  const auto [picks, axis] = batched_picks(parameters, at, true);
  return {
      picks.onto(at.spread(0), moveaxis(at.spread(1), 0, axis), kUpdates[static_cast<int>(parameters.mode)])};
}

/// Where each element of a sort's or a partition's result came from.
array sources(const Site& at, const array& result) {
  const array order = argsort(at.inputs[0]);
  return at.family<family::Sort>().kth ? put_along_axis(order, argsort(result), order, -1) : order;
}

void pull_sort(const Backward& at) {
  at.give(0, put_along_axis(zeros_like(at.cotangent()), sources(at, at.outputs[0]), at.cotangent(), -1));
}

MaybeArrays push_sort(const Forward& at) {
  return {take_along_axis(*at.tangents[0], sources(at, at.outputs[0]))};
}

ArrayList batch_search(const Batch& at) {
  if (at.batched[0]) return batch_by_loop(at);
  return {make(at.node.primitive, at.node.dtype, at.with_axis(at.node.shape), at.inputs)};
}

}  // namespace

const Rules kGatherRules{pull_gather, push_linear, batch_gather};
const Rules kScatterRules{pull_scatter, push_scatter, batch_scatter};
const Rules kSortRules{pull_sort, push_sort, batch_by_folding};
const Rules kSearchRules{pull_nothing, push_nothing, batch_search};

}  // namespace wootz::transforms
