// Maps, reductions and row kernels, as sweeps of the accumulator machine over tiles of rows.

#include <hwy/cache_control.h>

#include <atomic>
#include <bit>
#include <cstring>

#include "core/dtype.h"
#include "core/error.h"
#include "core/util.h"
#include "cpu/kernels.h"
#include "cpu/machine/builder.h"
#include "cpu/machine/rewrites.h"
#include "cpu/prefetch.h"
#include "cpu/threads.h"
#include "cpu/tiling.h"
#include "cpu/totals.h"

namespace wootz::cpu {
namespace {

using Home = Place::Home;
using Kind = Instruction::Kind;

bool is_min_or_max(Reducer reducer) { return reducer == Reducer::Min || reducer == Reducer::Max; }

/// A map has no rows to speak of, so nothing in it is done once a row.
Passes passes_of(const FusedKernel& kernel) {
  Passes passes(kernel);
  if (kernel.is_map()) {
    passes.per_row.assign(kernel.code.size(), false);
    passes.store_pass.assign(kernel.stores.size(), 0);
    passes.count = 1;
  }
  return passes;
}

/// Whether all that a kernel's rows are swept for is `any` or `all`, which one element can decide.
bool only_seeks_truth(const FusedKernel& kernel, const Passes& passes) {
  const auto may_stop = [&](const Instruction& each) {
    if (each.kind != Kind::Reduce) return each.kind != Kind::Locate;
    const Instruction& folded = kernel.code[each.args[0]];
    return is_min_or_max(each.reducer) &&
           (applies(folded, Op::Cast) && folded.dtype == int32 ? kernel.code[folded.args[0]] : folded)
                   .dtype == bool_;
  };
  return passes.count == 1 && std::ranges::max(passes.store_pass) < 0 &&
         std::ranges::all_of(kernel.code, may_stop);
}

class Fused final : public CpuKernel {
 public:
  Fused(const FusedKernel& original, bool named)
      : kernel_(original),
        passes_(passes_of(original)),
        row_setup_(original),
        setup_(row_setup_.along_rows(original)),
        tiling_(choose_tiling(kernel_, passes_.splittable(), setup_)),
        named_(named),
        stops_early_(tiling_.chunks > 1 && only_seeks_truth(kernel_, passes_)),
        places_(kernel_.code.size()) {
    outer_ = kernel_.outer_shape();
    inner_ = tiling_.parts > 1 ? Shape{kernel_.shape.back()} : kernel_.inner_shape();
    padded_rows_ = round_up(tiling_.rows, setup_.width());
    build();
  }

  size_t workspace_bytes() const override {
    return tiling_.splits == 1
               ? 0
               : tiling_.row_tiles * tiling_.splits * folds_.size() * tiling_.rows * sizeof(Total);
  }

  void run(const Arguments& arguments) const override {
    const auto scalars = row_setup_.scalars(arguments.scalars);
    const auto in_tasks = [&](int64_t count, int64_t per_task, auto each) {
      parallel_for(ceil_div(count, per_task), [&](int64_t task) {
        Tile tile{arguments.buffers, scalars.data(), scratch(scratch_.size())};
        for (const auto* sweeps : {&sweeps_, &row_sweeps_}) {
          for (const Sweep& sweep : *sweeps) sweep.forget_staged(tile.scratch);
        }
        for (int64_t i = task * per_task; i < std::min(count, (task + 1) * per_task); ++i) each(tile, i);
        if (streams_) hwy::FlushStream();
      });
    };
    auto* parts = reinterpret_cast<Total*>(arguments.workspace);
    // For each tile of rows, one more than the split that has decided them all.
    std::vector<std::atomic<int64_t>> deciders(stops_early_ ? tiling_.row_tiles : 0);
    in_tasks(tiling_.row_tiles * tiling_.splits, tiling_.units_per_task, [&](Tile tile, int64_t unit) {
      run_unit(tile, unit, parts, stops_early_ ? &deciders[unit / tiling_.splits] : nullptr);
    });
    if (parts != nullptr) {
      in_tasks(
          tiling_.row_tiles, ceil_div(kJoinsPerTask, tiling_.rows * tiling_.splits),
          [&](Tile tile, int64_t i) { join_splits(tile, i, parts, stops_early_ ? deciders[i].load() : 0); });
    }
  }

  std::string listing() const override {
    std::string text = fmt::format("  tiles of {} by {}, lanes {} rows, {} elements a round\n", tiling_.rows,
                                   tiling_.length, tiling_.across ? "across" : "along", setup_.width());
    for (size_t pass = 0; pass < row_sweeps_.size(); ++pass) {
      if (!row_sweeps_[pass].listing().empty()) text += "  for each row:\n" + row_sweeps_[pass].listing();
      if (pass < sweeps_.size()) text += "  for each element:\n" + sweeps_[pass].listing();
    }
    return text;
  }

 private:
  static constexpr int64_t kJoinsPerTask = 1 << 15;

  /// One reduction, and the offsets of its pieces in scratch.
  struct Fold {
    int value;
    int pass;
    bool positions;
    /// Its partial results lose nothing by running on from chunk to chunk.
    bool carries;
    FoldCode code;
    TotalsCode totals_code;
    /// What the machine adds to; what that comes to for each row of a tile; and for the whole row.
    int64_t partials, position_partials, values, position_values, totals;
  };

  /// A tile of rows.
  struct Rows {
    int64_t count;
    SmallVector<int64_t, 8> offsets;
  };

  int row_axis() const { return static_cast<int>(kernel_.outer_rank) - 1; }
  int inner_axis() const { return static_cast<int>(kernel_.shape.size()) - 1; }

  /// A place with the given steps between rows and along a row, as the sweeps over elements see it.
  Place in_scratch(int64_t offset, Dtype dtype, int64_t row_step, int64_t inner_step) const {
    return {Home::Scratch, dtype,
            tiling_.across ? TileStrides{inner_step, row_step} : TileStrides{row_step, inner_step}, offset};
  }

  int64_t add_scratch(int64_t elements, Dtype dtype) {
    return scratch_.add(elements * static_cast<int64_t>(size_of(dtype)));
  }

  void add_store(SweepBuilder& builder, const Store& store) {
    const bool past_cache = is_streamed(kernel_, store);
    streams_ = streams_ || past_cache;
    builder.store(store, past_cache);
  }

  void add_fold(SweepBuilder& builder, int value, int pass) {
    const Instruction& reduce = kernel_.code[value];
    const Dtype lane = kernel_.code[reduce.args[0]].dtype;
    const int64_t per_vector = setup_.machine.vector_bytes / static_cast<int64_t>(size_of(lane));
    Fold fold{value,
              pass,
              finds_position(reduce.reducer),
              is_min_or_max(reduce.reducer) && !tiling_.packed,
              fold_code(reduce.reducer, lane, setup_.lanes),
              totals_code(reduce.reducer, lane)};
    fold.values =
        fold.positions || setup_.lanes == Lanes::Bytes ? add_scratch(padded_rows_, lane) : places_[value];
    fold.totals = scratch_.add(tiling_.rows * static_cast<int64_t>(sizeof(Total)));
    if (tiling_.packed) {
      // The sweep only leaves the elements in scratch.
      fold.partials =
          add_scratch((tiling_.across ? tiling_.rows : padded_rows_) * tiling_.length + setup_.width(), lane);
      builder.fold(reduce.args[0], reduce.reducer, setup_.machine.store(lane, setup_.lanes, false),
                   {Home::Scratch, lane, {tiling_.across ? tiling_.rows : tiling_.length, 1}, fold.partials},
                   {});
      return folds_.push_back(fold);
    }
    fold.position_values = fold.positions ? add_scratch(padded_rows_, widened(lane)) : 0;
    fold.partials = tiling_.across ? fold.values : add_scratch(tiling_.rows * per_vector, lane);
    fold.position_partials = tiling_.across || !fold.positions ? fold.position_values
                                                               : add_scratch(tiling_.rows * per_vector, lane);
    const auto place = [&](int64_t offset) {
      return in_scratch(offset, lane, tiling_.across ? 1 : per_vector, 0);
    };
    builder.fold(reduce.args[0], reduce.reducer, tiling_.across ? fold.code.across : fold.code.along,
                 place(fold.partials),
                 fold.positions ? std::optional(place(fold.position_partials)) : std::nullopt);
    folds_.push_back(fold);
  }

  void build() {
    const std::vector<Instruction>& code = kernel_.code;
    const int size = static_cast<int>(code.size());
    const bool keeps = tiling_.keeps;
    const std::vector<std::vector<bool>> work = passes_.work(kernel_, keeps);

    // The stage in which each value is made: 2p for the rows before pass p, 2p + 1 for pass p.
    // A value that is computed in one stage and read in another needs a place.
    std::vector<int> stage(size, -1);
    for (int i = 0; i < size; ++i) {
      if (passes_.per_row[i]) stage[i] = 2 * passes_.known[i];
      for (int pass = passes_.count; pass-- > 0;) stage[i] = work[pass][i] ? 2 * pass + 1 : stage[i];
    }
    std::vector<bool> crosses(size, false);
    const auto read_in = [&](int value, int reader) {
      if (value >= 0 && code[value].is_computed() && stage[value] != reader &&
          (keeps || passes_.per_row[value]))
        crosses[value] = true;
    };
    for (int i = 0; i < size; ++i) {
      for (const int arg : code[i].args) read_in(arg, stage[i] - (code[i].kind == Kind::Reduce ? 1 : 0));
    }
    for (size_t i = 0; i < kernel_.stores.size(); ++i) {
      read_in(kernel_.stores[i].value,
              passes_.store_pass[i] < 0 ? 2 * passes_.count : 2 * passes_.store_pass[i] + 1);
    }
    const int64_t pitch = tiling_.across ? padded_rows_ : round_up(tiling_.length, setup_.width());
    for (int i = 0; i < size; ++i) {
      if (!crosses[i] && code[i].kind != Kind::Reduce) continue;
      // A round to spare, for lines that start with a partial one.
      const int64_t elements =
          passes_.per_row[i] ? padded_rows_ : pitch * (tiling_.across ? tiling_.length : tiling_.rows);
      places_[i] =
          (passes_.per_row[i] ? scratch_ : kept_)
              .add((elements + setup_.width()) * static_cast<int64_t>(size_of(widened(code[i].dtype))));
    }
    kept_start_ = scratch_.add(kept_.size() * tiling_.chunks);

    const TileShape of_rows{-1, row_axis(), 1, tiling_.rows};
    const TileShape of_elements =
        tiling_.across ? TileShape{inner_axis(), row_axis(), tiling_.length, tiling_.rows, tiling_.packed}
                       : TileShape{row_axis(),     inner_axis(),   tiling_.rows,
                                   tiling_.length, tiling_.packed, tiling_.parts};
    const std::vector<Prefetch> prefetches = choose_prefetches(kernel_, tiling_, passes_.count);
    for (int now = 0; now <= 2 * passes_.count; ++now) {
      const bool rows = now % 2 == 0;
      const int pass = now / 2;
      SweepBuilder builder(kernel_, rows ? row_setup_ : setup_, rows ? of_rows : of_elements, scratch_,
                           named_);
      for (const Prefetch& each : prefetches) {
        if (!rows && each.pass == pass) builder.prefetch(each.place);
      }
      for (int i = 0; i < size; ++i) {
        if (code[i].kind == Kind::Reduce && stage[i] == now + 1) add_fold(builder, i, pass);
        if ((!crosses[i] && code[i].kind != Kind::Reduce) || stage[i] > now) continue;
        const Dtype lane = widened(code[i].dtype);
        const Place place = rows                 ? Place{Home::Scratch, lane, {0, 1}, places_[i]}
                            : passes_.per_row[i] ? in_scratch(places_[i], lane, 1, 0)
                                                 : Place{Home::Given, lane, {pitch, 1}, places_[i]};
        stage[i] == now&& crosses[i] ? builder.keep(i, place) : builder.provide(i, place);
      }
      for (size_t i = 0; i < kernel_.stores.size(); ++i) {
        if (rows ? passes_.store_pass[i] < 0 && pass == passes_.count : passes_.store_pass[i] == pass)
          add_store(builder, kernel_.stores[i]);
      }
      (rows ? row_sweeps_ : sweeps_).push_back(std::move(builder).build());
    }
  }

  /// Adds, for each stride vector, the offset of tile `index` among the tiles of `step` elements
  /// that cover `shape`, whose axes start at `first_axis`. Returns the tile's length.
  int64_t locate(int64_t index, const Shape& shape, size_t first_axis, int64_t step, int64_t* offsets) const {
    int64_t length = std::min(step, shape.back());
    for (size_t axis = shape.size(); axis-- > 0 && index > 0;) {
      const bool last = axis + 1 == shape.size();
      const int64_t count = last ? ceil_div(shape[axis], step) : shape[axis];
      const int64_t at = index % count * (last ? step : 1);
      index /= count;
      if (last) length = std::min(step, shape[axis] - at);
      for (size_t i = 0; i < kernel_.strides.size(); ++i)
        offsets[i] += at * kernel_.strides[i][first_axis + axis];
    }
    return length;
  }

  Rows rows_of(int64_t row_tile) const {
    Rows rows{0, SmallVector<int64_t, 8>(kernel_.strides.size(), 0)};
    rows.count = locate(row_tile, outer_, 0, tiling_.rows, rows.offsets.data());
    return rows;
  }

  void sweep_rows(Tile tile, const Rows& rows, int pass) const {
    if (row_sweeps_[pass].is_empty()) return;
    tile.offsets = rows.offsets.data();
    tile.lines = 1;
    tile.lanes = rows.count;
    row_sweeps_[pass].run(tile);
  }

  Total* totals_of(const Tile& tile, size_t fold, int64_t unit, Total* parts) const {
    if (parts == nullptr) return reinterpret_cast<Total*>(tile.scratch + folds_[fold].totals);
    return parts + (unit * folds_.size() + fold) * tiling_.rows;
  }

  bool needs_totals(const Fold& fold) const {
    return fold.values != places_[fold.value] || tiling_.chunks > 1;
  }

  /// Sweeps one split of one tile of rows. With `parts`, its totals go there to be joined later.
  void run_unit(Tile tile, int64_t unit, Total* parts, std::atomic<int64_t>* decider) const {
    const Rows rows = rows_of(unit / tiling_.splits);
    const int64_t split = unit % tiling_.splits;
    const auto boundary = [&](int64_t i) {
      return i * (tiling_.chunks / tiling_.splits) + std::min(i, tiling_.chunks % tiling_.splits);
    };
    const int64_t first = boundary(split);
    const int64_t last = boundary(split + 1);
    const int64_t chunks_per_line = ceil_div(inner_.back(), tiling_.length);
    char* scratch = tile.scratch;
    for (int pass = 0; pass < passes_.count; ++pass) {
      sweep_rows(tile, rows, pass);
      for (int64_t chunk = first; chunk < last; ++chunk) {
        if (decider != nullptr && decider->load(std::memory_order_relaxed) != 0) break;
        SmallVector<int64_t, 8> offsets = rows.offsets;
        const int64_t length = locate(chunk, inner_, outer_.size(), tiling_.length, offsets.data());
        tile.offsets = offsets.data();
        tile.given = scratch + kept_start_ + chunk * kept_.size();
        tile.lines = tiling_.across ? length : rows.count;
        tile.lanes = tiling_.across ? rows.count : length;
        for (const Fold& fold : folds_) {
          if (fold.pass == pass && !tiling_.packed && (chunk == first || !fold.carries))
            reset(fold, scratch, rows.count);
        }
        sweeps_[pass].run(tile);
        // Looking ever more rarely costs little, and at most doubles the work.
        const bool looks =
            decider != nullptr && std::has_single_bit(static_cast<uint64_t>(chunk - first + 1));
        const int64_t start =
            chunk / chunks_per_line * inner_.back() + chunk % chunks_per_line * tiling_.length;
        for (size_t i = 0; i < folds_.size(); ++i) {
          const Fold& fold = folds_[i];
          if (fold.pass != pass || (fold.carries && chunk + 1 < last && !looks)) continue;
          collapse(fold, scratch, length, rows.count);
          if (!needs_totals(fold)) continue;
          fold.totals_code.add(totals_of(tile, i, unit, parts), scratch + fold.values,
                               scratch + fold.position_values, start, rows.count,
                               chunk == first || fold.carries);
        }
        if (looks && is_decided(tile, unit, parts, rows.count)) *decider = split + 1;
      }
      for (size_t i = 0; i < folds_.size() && parts == nullptr; ++i) {
        if (folds_[i].pass == pass && needs_totals(folds_[i]))
          finish(folds_[i], totals_of(tile, i, unit, parts), scratch, rows.count);
      }
    }
    if (parts == nullptr && split == 0) sweep_rows(tile, rows, passes_.count);
  }

  bool is_decided(const Tile& tile, int64_t unit, Total* parts, int64_t rows) const {
    for (size_t i = 0; i < folds_.size(); ++i) {
      const uint64_t open = kernel_.code[folds_[i].value].reducer == Reducer::Min ? 1 : 0;
      const std::span totals(totals_of(tile, i, unit, parts), rows);
      if (std::ranges::find(totals, open, &Total::bits) != totals.end()) return false;
    }
    return true;
  }

  /// Leaves one value for each row.
  void collapse(const Fold& fold, char* scratch, int64_t length, int64_t rows) const {
    if (tiling_.packed) {
      (tiling_.across ? fold.code.packed_columns : fold.code.packed)(scratch + fold.partials, length,
                                                                     scratch + fold.values, rows);
    } else if (!tiling_.across) {
      fold.code.collapse(scratch + fold.partials, scratch + fold.position_partials, scratch + fold.values,
                         scratch + fold.position_values, rows);
    }
  }

  void reset(const Fold& fold, char* scratch, int64_t rows) const {
    const auto item = static_cast<int64_t>(size_of(kernel_.code[kernel_.code[fold.value].args[0]].dtype));
    const int64_t count = tiling_.across ? rows : rows * setup_.machine.vector_bytes / item;
    fold.code.reset(scratch + fold.partials, count);
    if (fold.positions) std::memset(scratch + fold.position_partials, 0, count * item);
  }

  void finish(const Fold& fold, const Total* totals, char* scratch, int64_t rows) const {
    fold.totals_code.finish(totals, scratch + places_[fold.value], kernel_.code[fold.value].dtype, rows);
  }

  /// With a `decider`, the other splits may have no totals.
  void join_splits(Tile tile, int64_t row_tile, Total* parts, int64_t decider) const {
    const Rows rows = rows_of(row_tile);
    sweep_rows(tile, rows, 0);
    for (size_t i = 0; i < folds_.size(); ++i) {
      Total* totals =
          totals_of(tile, i, row_tile * tiling_.splits + std::max<int64_t>(decider - 1, 0), parts);
      for (int64_t split = 1; split < tiling_.splits && decider == 0; ++split) {
        folds_[i].totals_code.join(totals, totals_of(tile, i, row_tile * tiling_.splits + split, parts),
                                   rows.count);
      }
      finish(folds_[i], totals, tile.scratch, rows.count);
    }
    sweep_rows(tile, rows, 1);
  }

  FusedKernel kernel_;
  Passes passes_;
  MachineSetup row_setup_, setup_;
  Tiling tiling_;
  bool named_;
  bool stops_early_;
  Shape outer_, inner_;
  int64_t padded_rows_ = 0;
  ScratchPlan scratch_;
  /// The values along a row that are kept, for one chunk. Each chunk has such a block in scratch.
  ScratchPlan kept_;
  int64_t kept_start_ = 0;
  /// The offset, in either, of each value that has a place.
  std::vector<int64_t> places_;
  std::vector<Fold> folds_;
  /// One for each pass; and one for the rows before each pass and after the last.
  std::vector<Sweep> sweeps_, row_sweeps_;
  bool streams_ = false;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const FusedKernel& kernel, bool named) {
  const FusedKernel plain = with_complex_ops(with_short_rows_unrolled(with_counters_located(kernel)));
  const std::optional<FusedKernel> in_bytes = with_byte_folds(plain);
  return std::make_unique<Fused>(in_bytes && has_byte_tiling(*in_bytes) ? *in_bytes : plain, named);
}

}  // namespace wootz::cpu
