#include "cuda/sharing.h"

#include <algorithm>
#include <optional>

#include "core/util.h"
#include "kernel/instructions.h"

namespace wootz::cuda {
namespace {

using Kind = Instruction::Kind;

// The coordinates of a point, or the colours of a pixel.
constexpr int64_t kShortAxis = 4;
// Several copies of more instructions are slow to compile.
constexpr int64_t kLongestCopied = 64;

bool is_threefry(const Instruction& each) { return applies(each, Op::Threefry); }

/// Where `item` is among `items`; it is appended if it is not there.
template <class T>
int find_or_add(std::vector<T>& items, const T& item) {
  const auto at = std::ranges::find(items, item) - items.begin();
  if (at == std::ssize(items)) items.push_back(item);
  return static_cast<int>(at);
}

/// The kernel that does `length` indices of `axis` from each of `starts` on, side by side.
FusedKernel side_by_side(const FusedKernel& kernel, size_t axis, const Shape& starts, int64_t length) {
  FusedKernel joint{kernel.shape, kernel.outer_rank};
  joint.shape[axis] = length;
  std::vector<int> first;
  for (const int64_t start : starts) {
    const auto moved = [&](Access access) {
      if (access.strides < 0) return access;
      Strides strides = kernel.strides_of(access);
      access.offset += start * strides[axis];
      if (length == 1) strides[axis] = 0;
      access.strides = find_or_add(joint.strides, strides);
      return access;
    };
    std::vector<int> value_of;
    for (Instruction each : kernel.code) {
      for (int& arg : each.args) arg = arg < 0 ? arg : value_of[arg];
      each.access = moved(each.access);
      if (!first.empty() && is_threefry(each) && joint.code[first[value_of.size()]].args != each.args)
        each.args[2] = first[value_of.size()];
      value_of.push_back(find_or_add(joint.code, each));
    }
    for (const Store& store : kernel.stores)
      joint.stores.push_back({value_of[store.value], moved(store.access)});
    if (first.empty()) first = std::move(value_of);
  }
  joint.collapse_axes();
  return joint;
}

/// Where `axis` does not divide, the last two parts overlap.
FusedKernel in_parts(const FusedKernel& kernel, size_t axis, int64_t parts) {
  const int64_t whole = kernel.shape[axis], length = ceil_div(whole, parts);
  Shape starts;
  for (int64_t part = 0; part < parts; ++part) starts.push_back(std::min(part * length, whole - length));
  return side_by_side(kernel, axis, starts, length);
}

/// What a thread does for each element of a row, in additions.
int64_t work_along_row(const FusedKernel& kernel) {
  // A load that hits the cache, with its address.
  constexpr int64_t kLoadWork = 8;
  const Passes passes(kernel);
  int64_t work = 0;
  for (size_t i = 0; i < kernel.code.size(); ++i) {
    const Instruction& each = kernel.code[i];
    if (each.kind == Kind::Reduce) ++work;
    if (!passes.per_row[i]) work += each.kind == Kind::Apply ? info(each.op).cost : kLoadWork;
  }
  return work;
}

/// Whether it is a large reduction that reads each element many times, as one over all pairs does.
bool reduces_a_broadcast(const FusedKernel& kernel) {
  // A smaller one would not repay the longer compilation, and shorter rows are bound by their stores.
  constexpr int64_t kLarge = 1 << 25, kRepeats = 16, kShortestRow = 8;
  const int64_t size = element_count(kernel.shape);
  const Instruction* load = kernel.main_load();
  return size >= kLarge && std::ranges::none_of(kernel.code, is_threefry) &&
         element_count(kernel.inner_shape()) >= kShortestRow && load != nullptr &&
         distinct_elements(kernel.shape, kernel.strides_of(load->access)) * kRepeats <= size &&
         std::ranges::none_of(kernel.stores,
                              [&](const Store& each) { return kernel.varies_in_row(each.access); });
}

/// Doubles a thread's rows along whichever axis saves the most, for as long as that pays. Where an axis
/// does not divide, two threads have the same row. Both store the same bits, and over no input.
FusedKernel with_several_rows(FusedKernel kernel) {
  // These bound the registers and the time to compile.
  constexpr int64_t kMostTotals = 8, kLongestCode = 128;
  // A smaller saving is lost again in joining more totals.
  constexpr double kMostWorkLeft = 0.92;
  for (;;) {
    double least = kMostWorkLeft * static_cast<double>(work_along_row(kernel));
    std::optional<FusedKernel> best;
    for (size_t axis = 0; axis < kernel.outer_rank; ++axis) {
      const int64_t whole = kernel.shape[axis], parts = whole <= kShortAxis ? whole : 2;
      const int64_t length = ceil_div(whole, parts);
      FusedKernel joint = in_parts(kernel, axis, parts);
      const double work = static_cast<double>(work_along_row(joint) * length) / static_cast<double>(whole);
      if (work >= least || Passes(joint).reductions > kMostTotals || std::ssize(joint.code) > kLongestCode)
        continue;
      least = work;
      best = std::move(joint);
    }
    if (!best) return kernel;
    kernel = *std::move(best);
  }
}

/// A block of Threefry gives the words of two places, half a draw apart. Whether the two halves of the
/// first axis are likely to be that far apart.
bool draws_in_halves(const FusedKernel& kernel) {
  // A smaller draw takes no longer than a launch.
  constexpr int64_t kLarge = 1 << 20;
  return element_count(kernel.shape) >= kLarge && std::ssize(kernel.code) <= kLongestCopied &&
         (kernel.shape.size() == 1 || kernel.shape[0] % 2 == 0) &&
         std::ranges::any_of(kernel.code, is_threefry) &&
         std::ranges::any_of(kernel.code, [&](const Instruction& each) {
           return each.kind == Kind::Index && each.access.offset == 0 &&
                  is_row_major(kernel.shape, kernel.strides_of(each.access));
         });
}

std::vector<FusedKernel> in_halves(const FusedKernel& kernel) {
  const int64_t whole = kernel.shape[0], half = whole / 2;
  std::vector kernels{side_by_side(kernel, 0, {0, whole - half}, half)};
  if (whole % 2 == 1) kernels.push_back(side_by_side(kernel, 0, {half}, 1));
  return kernels;
}

/// Whether it is a map that picks whole pixels or points. Taken one element after the other, each pick
/// would wait for the store before it.
bool picks_short_runs(const FusedKernel& kernel) {
  return kernel.is_map() && kernel.checks_indices() && kernel.shape.size() > 1 &&
         kernel.shape.back() <= kShortAxis && std::ssize(kernel.code) <= kLongestCopied;
}

}  // namespace

std::vector<FusedKernel> with_shared_work(FusedKernel kernel) {
  if (kernel.outer_rank == 0 || !Passes(kernel).splittable()) return {std::move(kernel)};
  if (picks_short_runs(kernel)) return {in_parts(kernel, kernel.shape.size() - 1, kernel.shape.back())};
  if (draws_in_halves(kernel)) return in_halves(kernel);
  return {reduces_a_broadcast(kernel) ? with_several_rows(std::move(kernel)) : std::move(kernel)};
}

}  // namespace wootz::cuda
