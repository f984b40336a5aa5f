#include "kernel/fused.h"

#include <algorithm>

namespace wootz {

using Kind = Instruction::Kind;

bool FusedKernel::varies_in_row(const Access& access) const {
  const Strides& steps = strides_of(access);
  return std::any_of(steps.begin() + outer_rank, steps.end(), [](int64_t step) { return step != 0; });
}

bool FusedKernel::checks_indices() const {
  return std::ranges::find(code, Kind::Locate, &Instruction::kind) != code.end();
}

const Instruction* FusedKernel::main_load() const {
  const Instruction* best = nullptr;
  int64_t best_bytes = 0;
  for (const Instruction& each : code) {
    if (each.kind != Kind::Load) continue;
    const auto bytes = distinct_elements(shape, strides_of(each.access)) * int64_t(size_of(each.dtype));
    if (bytes > best_bytes) {
      best = &each;
      best_bytes = bytes;
    }
  }
  return best;
}

Reach FusedKernel::reach_in(int buffer, int64_t first, int64_t last) const {
  Shape part = shape;
  part[0] = last - first;
  Reach all{INT64_MAX, INT64_MIN};
  for (const Instruction& each : code) {
    if (each.kind != Kind::Load || each.access.buffer != buffer) continue;
    const Strides& steps = strides_of(each.access);
    const Reach one = reach_of(part, {steps, each.access.offset + first * steps[0]});
    all = {std::min(all.lowest, one.lowest), std::max(all.highest, one.highest)};
  }
  return all;
}

void FusedKernel::collapse_axes() {
  SmallVector<Strides*> all;
  for (Strides& each : strides) all.push_back(&each);
  outer_rank = collapse(shape, all, outer_rank);
}

void FusedKernel::insert_axis(size_t axis) {
  shape.insert_at(axis, 1);
  for (Strides& each : strides) each.insert_at(axis, 0);
}

void FusedKernel::move_axis(size_t from, size_t to) {
  const auto move = [&](Shape& values) {
    const int64_t moved = values[from];
    values.erase_at(from);
    values.insert_at(to, moved);
  };
  move(shape);
  for (Strides& each : strides) move(each);
}

Passes::Passes(const FusedKernel& kernel) : per_row(kernel.code.size(), true), known(kernel.code.size(), 0) {
  for (size_t i = 0; i < kernel.code.size(); ++i) {
    const Instruction& each = kernel.code[i];
    for (const int arg : each.args) {
      if (arg < 0) break;
      known[i] = std::max(known[i], known[arg]);
      per_row[i] = per_row[i] && per_row[arg];
    }
    if (each.kind == Kind::Reduce) {
      per_row[i] = true;
      count = std::max(count, ++known[i]);
      ++reductions;
    } else if (each.kind == Kind::Product || each.kind == Kind::Scan) {
      per_row[i] = false;
      scans += each.kind == Kind::Scan ? 1 : 0;
    } else if (each.access.strides >= 0) {
      per_row[i] = !kernel.varies_in_row(each.access);
    }
  }
  for (const Store& store : kernel.stores) {
    store_pass.push_back(kernel.varies_in_row(store.access) ? known[store.value] : -1);
    count = std::max(count, store_pass.back() + 1);
  }
  // It may be in place, so it waits for the last sweep.
  if (store_pass.back() >= 0) store_pass.back() = count - 1;
}

std::vector<int> Passes::results_of(const FusedKernel& kernel, int pass) const {
  std::vector<int> results;
  for (size_t i = 0; i < kernel.code.size(); ++i) {
    if (kernel.code[i].kind == Kind::Reduce && known[i] == pass + 1)
      results.push_back(kernel.code[i].args[0]);
  }
  for (size_t i = 0; i < kernel.stores.size(); ++i) {
    if (store_pass[i] == pass) results.push_back(kernel.stores[i].value);
  }
  return results;
}

std::vector<std::vector<bool>> Passes::work(const FusedKernel& kernel, bool keep) const {
  const size_t size = kernel.code.size();
  std::vector<std::vector<bool>> made(count, std::vector<bool>(size, false));
  std::vector<bool> kept(size, false);
  for (int pass = 0; pass < count; ++pass) {
    std::vector<bool> needed(size, false);
    for (const int result : results_of(kernel, pass)) needed[result] = true;
    for (size_t i = size; i-- > 0;) {
      if (!needed[i] || per_row[i] || kept[i]) continue;
      made[pass][i] = true;
      kept[i] = keep;
      for (const int arg : kernel.code[i].args) {
        if (arg >= 0) needed[arg] = true;
      }
    }
  }
  return made;
}

}  // namespace wootz
