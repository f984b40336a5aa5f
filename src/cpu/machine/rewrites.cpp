#include "cpu/machine/rewrites.h"

#include <algorithm>

#include "core/dtype.h"
#include "cpu/machine/setup.h"
#include "kernel/instructions.h"

namespace wootz::cpu {
namespace {

using Kind = Instruction::Kind;

/// Those values, and all that they are made of.
std::vector<bool> needed_by(const FusedKernel& kernel, const std::vector<int>& results) {
  std::vector<bool> needed(kernel.code.size(), false);
  for (const int value : results) needed[value] = true;
  for (size_t i = needed.size(); i-- > 0;) {
    for (const int arg : kernel.code[i].args) {
      if (needed[i] && arg >= 0) needed[arg] = true;
    }
  }
  return needed;
}

/// Whether a reduction's rows are so short, and so scattered, that tiles of them would be mostly overhead.
bool has_scattered_rows(const FusedKernel& kernel) {
  constexpr int64_t kLongestColumn = 4, kLargestWindow = 9;
  const Instruction* load = kernel.main_load();
  if (load == nullptr || finds_positions(kernel)) return false;
  const Shape row = kernel.inner_shape();
  return row.size() > 1 ? element_count(row) <= kLargestWindow
                        : row[0] <= kLongestColumn && kernel.strides_of(load->access).back() != 1;
}

/// Whether a map's short rows have so much work in common that it pays for interleaving their results.
bool shares_work_in_rows(const FusedKernel& kernel, const Passes& passes) {
  constexpr int64_t kLongestRow = 4, kLeastWork = 16;
  // Checking an index takes this many additions.
  constexpr int64_t kLocateWork = 4;
  int64_t work = 0;
  for (size_t i = 0; i < kernel.code.size(); ++i) {
    const Instruction& each = kernel.code[i];
    if (passes.per_row[i] && each.is_computed())
      work += each.kind == Kind::Apply ? info(each.op).cost : kLocateWork;
  }
  return kernel.shape.back() <= kLongestRow && work >= kLeastWork;
}

FusedKernel unrolled(const FusedKernel& kernel, const Passes& passes) {
  const Shape row = kernel.inner_shape();
  const int length = static_cast<int>(element_count(row));
  FusedKernel map{.shape = kernel.outer_shape(), .outer_rank = kernel.outer_rank};
  for (const Strides& each : kernel.strides)
    map.strides.emplace_back(each.begin(), each.begin() + map.outer_rank);
  const auto moved = [&](Access access, int element) {
    if (access.strides < 0) return access;
    const Strides& strides = kernel.strides_of(access);
    access.offset += offset_of(element, row, Strides(strides.begin() + map.outer_rank, strides.end()));
    return access;
  };
  // The copies of a value are adjacent, and this is where the last of them is.
  std::vector<int> last;
  const auto copy_of = [&](int value, int element) {
    return value < 0 ? value : last[value] - (passes.per_row[value] ? 0 : length - 1 - element);
  };
  for (size_t i = 0; i < kernel.code.size(); ++i) {
    const Instruction& each = kernel.code[i];
    if (each.kind == Kind::Reduce) {
      int total = copy_of(each.args[0], 0);
      for (int element = 1; element < length; ++element) {
        map.code.push_back(combination(each.reducer, each.dtype, total, copy_of(each.args[0], element)));
        total = static_cast<int>(map.code.size()) - 1;
      }
      last.push_back(total);
      continue;
    }
    for (int element = 0; element < (passes.per_row[i] ? 1 : length); ++element) {
      Instruction& copy = map.code.emplace_back(each);
      for (int& arg : copy.args) arg = copy_of(arg, element);
      copy.access = moved(each.access, element);
    }
    last.push_back(static_cast<int>(map.code.size()) - 1);
  }
  for (const Store& store : kernel.stores) {
    for (int element = 0; element < (kernel.varies_in_row(store.access) ? length : 1); ++element)
      map.stores.push_back({copy_of(store.value, element), moved(store.access, element)});
  }
  map.collapse_axes();
  return map;
}

}  // namespace

FusedKernel with_short_rows_unrolled(FusedKernel kernel) {
  // With fewer rows, or more values, setting up their ports takes longer than running them.
  constexpr int64_t kFewestRows = 1024, kMostValues = 256;
  const bool map = kernel.is_map();
  if (kernel.shape.size() < 2) return kernel;
  FusedKernel rows = kernel;
  if (map) --rows.outer_rank;
  if (element_count(rows.outer_shape()) < kFewestRows ||
      element_count(rows.inner_shape()) > kMostValues / std::ssize(rows.code))
    return kernel;
  const Passes passes(rows);
  const bool pays = map ? shares_work_in_rows(rows, passes) : has_scattered_rows(rows);
  return pays ? unrolled(rows, passes) : kernel;
}

FusedKernel with_counters_located(FusedKernel kernel) {
  if (!kernel.checks_indices()) return kernel;
  for (Instruction& each : kernel.code) {
    if (each.kind != Kind::Locate || kernel.code[each.args[0]].kind != Kind::Index) continue;
    const Access counter = kernel.code[each.args[0]].access;
    Strides strides = kernel.strides_of(counter);
    const Reach reach = reach_of(kernel.shape, {strides, counter.offset});
    if (reach.lowest < 0 || reach.highest >= each.axis_size) continue;
    for (int64_t& stride : strides) stride *= each.axis_stride;
    const Access scaled{-1, static_cast<int>(kernel.strides.size()), counter.offset * each.axis_stride};
    kernel.strides.push_back(std::move(strides));
    each = {.kind = Kind::Index, .dtype = each.dtype, .access = scaled};
  }
  return without_unused(std::move(kernel));
}

std::optional<FusedKernel> with_byte_folds(FusedKernel kernel) {
  bool folds = false;
  for (Instruction& each : kernel.code) {
    if (each.kind != Kind::Reduce) continue;
    const Instruction& wide = kernel.code[each.args[0]];
    if (each.reducer < Reducer::Min || !applies(wide, Op::Cast)) return std::nullopt;
    const Dtype source = kernel.code[wide.args[0]].dtype;
    if (size_of(source) != 1 || wide.dtype != widened(source)) return std::nullopt;
    each.args[0] = wide.args[0];
    folds = true;
  }
  if (!folds) return std::nullopt;
  kernel = without_unused(std::move(kernel));
  const Passes passes(kernel);
  if (!passes.splittable()) return std::nullopt;
  const std::vector<bool> swept = needed_by(kernel, passes.results_of(kernel, 0));
  for (size_t i = 0; i < swept.size(); ++i) {
    // What is computed once for a row is kept in wider lanes.
    const Instruction& each = kernel.code[i];
    if (swept[i] && (!has_byte_step(kernel, each) || (passes.per_row[i] && each.is_computed())))
      return std::nullopt;
  }
  return kernel;
}

FusedKernel without_unused(FusedKernel kernel) {
  std::vector<int> stored, moved_to;
  stored.reserve(kernel.stores.size());
  for (const Store& store : kernel.stores) stored.push_back(store.value);
  const std::vector<bool> used = needed_by(kernel, stored);
  int kept = 0;
  for (size_t i = 0; i < used.size(); ++i) {
    moved_to.push_back(kept);
    if (!used[i]) continue;
    for (int& arg : kernel.code[i].args) arg = arg < 0 ? arg : moved_to[arg];
    kernel.code[kept++] = kernel.code[i];
  }
  kernel.code.erase(kernel.code.begin() + kept, kernel.code.end());
  for (Store& store : kernel.stores) store.value = moved_to[store.value];
  return kernel;
}

}  // namespace wootz::cpu
