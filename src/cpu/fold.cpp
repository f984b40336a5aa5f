#include "cpu/fold.h"

#include <cstring>

#include "core/dtype.h"
#include "core/util.h"
#include "kernel/instructions.h"

namespace wootz::cpu {
namespace {

using Home = Place::Home;
using Kind = Instruction::Kind;

bool is_min_or_max(Reducer reducer) { return reducer == Reducer::Min || reducer == Reducer::Max; }

}  // namespace

bool only_seeks_truth(const FusedKernel& kernel, const Passes& passes) {
  const auto may_stop = [&](const Instruction& each) {
    if (each.kind != Kind::Reduce) return each.kind != Kind::Locate;
    const Instruction& folded = kernel.code[each.args[0]];
    const bool widens = applies(folded, Op::Cast) && folded.dtype == int32;
    return is_min_or_max(each.reducer) && (widens ? kernel.code[folded.args[0]] : folded).dtype == bool_;
  };
  return passes.count == 1 && std::ranges::max(passes.store_pass) < 0 &&
         std::ranges::all_of(kernel.code, may_stop);
}

Fold::Fold(const FusedKernel& kernel, int value, int64_t results, const Tiling& tiling,
           const MachineSetup& setup, ScratchPlan& scratch, SweepBuilder& builder)
    : reducer_(kernel.code[value].reducer),
      dtype_(kernel.code[value].dtype),
      lane_(kernel.code[kernel.code[value].args[0]].dtype),
      across_(tiling.across),
      packed_(tiling.packed),
      carries_(is_min_or_max(reducer_) && !packed_),
      needs_totals_(finds_position(reducer_) || lane_ != dtype_ || tiling.chunks > 1),
      per_row_(across_ ? 1 : setup.machine.vector_bytes / static_cast<int64_t>(size_of(lane_))),
      code_(fold_code(reducer_, lane_, setup.lanes)),
      totals_code_(totals_code(reducer_, lane_)),
      results_(results) {
  const auto add = [&](int64_t elements, Dtype dtype) {
    return scratch.add(elements * static_cast<int64_t>(size_of(dtype)));
  };
  const int folded = kernel.code[value].args[0];
  const bool positions = finds_position(reducer_);
  const int64_t padded_rows = round_up(tiling.rows, setup.width());
  values_ = positions || lane_ != dtype_ ? add(padded_rows, lane_) : results;
  totals_ = scratch.add(tiling.rows * static_cast<int64_t>(sizeof(Total)));
  if (packed_) {
    // The sweep only leaves the elements in scratch.
    partials_ = add((across_ ? tiling.rows : padded_rows) * tiling.length + setup.width(), lane_);
    builder.fold(folded, reducer_, setup.machine.store(lane_, setup.lanes, false),
                 {Home::Scratch, lane_, {across_ ? tiling.rows : tiling.length, 1}, partials_}, {});
    return;
  }
  partials_ = across_ ? values_ : add(tiling.rows * per_row_, lane_);
  if (positions) {
    positions_ = add(padded_rows, widened(lane_));
    position_partials_ = across_ ? positions_ : add(tiling.rows * per_row_, lane_);
  }
  const auto place = [&](int64_t offset) {
    return Place{Home::Scratch, lane_, across_ ? TileStrides{0, 1} : TileStrides{per_row_, 0}, offset};
  };
  builder.fold(folded, reducer_, across_ ? code_.across : code_.along, place(partials_),
               positions ? std::optional(place(position_partials_)) : std::nullopt);
}

void Fold::before_sweep(char* scratch, const Chunk& chunk) const {
  if (packed_ || (carries_ && !chunk.first)) return;
  code_.reset(scratch + partials_, chunk.rows * per_row_);
  if (finds_position(reducer_))
    std::memset(scratch + position_partials_, 0, chunk.rows * per_row_ * size_of(lane_));
}

void Fold::after_sweep(char* scratch, const Chunk& chunk, Total* totals, bool wanted) const {
  if (carries_ && !wanted) return;
  if (packed_) {
    (across_ ? code_.packed_columns : code_.packed)(scratch + partials_, chunk.length, scratch + values_,
                                                    chunk.rows);
  } else if (!across_) {
    code_.collapse(scratch + partials_, scratch + position_partials_, scratch + values_, scratch + positions_,
                   chunk.rows);
  }
  if (needs_totals_)
    totals_code_.add(totals, scratch + values_, scratch + positions_, chunk.start, chunk.rows,
                     chunk.first || carries_);
}

bool Fold::is_decided(const Total* totals, int64_t rows) const {
  const uint64_t open = reducer_ == Reducer::Min ? 1 : 0;
  return std::none_of(totals, totals + rows, [&](Total each) { return each.bits == open; });
}

void Fold::finish(const Total* totals, char* scratch, int64_t rows) const {
  if (needs_totals_) totals_code_.finish(totals, scratch + results_, dtype_, rows);
}

}  // namespace wootz::cpu
