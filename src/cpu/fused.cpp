// Maps, reductions and row kernels, as sweeps of the accumulator machine over tiles of rows.

#include <hwy/cache_control.h>

#include <atomic>
#include <bit>
#include <ranges>

#include "core/dtype.h"
#include "core/error.h"
#include "core/util.h"
#include "cpu/fold.h"
#include "cpu/kernels.h"
#include "cpu/machine/builder.h"
#include "cpu/machine/rewrites.h"
#include "cpu/prefetch.h"
#include "cpu/threads.h"

namespace wootz::cpu {
namespace {

using Home = Place::Home;
using Kind = Instruction::Kind;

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
      parallel_for(
          ceil_div(count, per_task),
          [&](int64_t task) {
            Tile tile{arguments.buffers, scalars.data(), scratch(scratch_.size())};
            for (const auto* sweeps : {&sweeps_, &row_sweeps_}) {
              for (const Sweep& sweep : *sweeps) sweep.forget_staged(tile.scratch);
            }
            for (int64_t i = task * per_task; i < std::min(count, (task + 1) * per_task); ++i) each(tile, i);
            if (streams_) hwy::FlushStream();
          },
          Deal::InRuns);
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

  /// A tile of rows.
  struct Rows {
    int64_t count;
    SmallVector<int64_t, 8> offsets;
  };

  int row_axis() const { return static_cast<int>(kernel_.outer_rank) - 1; }
  int inner_axis() const { return static_cast<int>(kernel_.shape.size()) - 1; }

  void add_store(SweepBuilder& builder, const Store& store) {
    const bool past_cache = is_streamed(kernel_, store);
    streams_ = streams_ || past_cache;
    builder.store(store, past_cache);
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
    const int64_t padded_rows = round_up(tiling_.rows, setup_.width());
    const int64_t pitch = tiling_.across ? padded_rows : round_up(tiling_.length, setup_.width());
    for (int i = 0; i < size; ++i) {
      if (!crosses[i] && code[i].kind != Kind::Reduce) continue;
      // A round to spare, for lines that start with a partial one.
      const int64_t elements =
          passes_.per_row[i] ? padded_rows : pitch * (tiling_.across ? tiling_.length : tiling_.rows);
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
      if (rows) first_fold_.push_back(folds_.size());
      SweepBuilder builder(kernel_, rows ? row_setup_ : setup_, rows ? of_rows : of_elements, scratch_,
                           named_);
      for (const Prefetch& each : prefetches) {
        if (!rows && each.pass == pass) builder.prefetch(each.place);
      }
      for (int i = 0; i < size; ++i) {
        if (code[i].kind == Kind::Reduce && stage[i] == now + 1)
          folds_.emplace_back(kernel_, i, places_[i], tiling_, setup_, scratch_, builder);
        if ((!crosses[i] && code[i].kind != Kind::Reduce) || stage[i] > now) continue;
        const Dtype lane = widened(code[i].dtype);
        const Place place = rows ? Place{Home::Scratch, lane, {0, 1}, places_[i]}
                            : passes_.per_row[i]
                                ? Place{Home::Scratch, lane,
                                        tiling_.across ? TileStrides{0, 1} : TileStrides{1, 0}, places_[i]}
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
    return parts == nullptr ? folds_[fold].own_totals(tile.scratch)
                            : parts + (unit * folds_.size() + fold) * tiling_.rows;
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
      const auto folds = std::views::iota(first_fold_[pass], first_fold_[pass + 1]);
      const auto totals = [&](size_t fold) { return totals_of(tile, fold, unit, parts); };
      sweep_rows(tile, rows, pass);
      for (int64_t i = first; i < last && (decider == nullptr || *decider == 0); ++i) {
        SmallVector<int64_t, 8> offsets = rows.offsets;
        const Fold::Chunk chunk{rows.count,
                                i / chunks_per_line * inner_.back() + i % chunks_per_line * tiling_.length,
                                locate(i, inner_, outer_.size(), tiling_.length, offsets.data()), i == first};
        tile.offsets = offsets.data();
        tile.given = scratch + kept_start_ + i * kept_.size();
        tile.lines = tiling_.across ? chunk.length : rows.count;
        tile.lanes = tiling_.across ? rows.count : chunk.length;
        for (const size_t fold : folds) folds_[fold].before_sweep(scratch, chunk);
        sweeps_[pass].run(tile);
        // Looking ever more rarely costs little, and at most doubles the work.
        const bool looks = decider != nullptr && std::has_single_bit(static_cast<uint64_t>(i - first + 1));
        for (const size_t fold : folds)
          folds_[fold].after_sweep(scratch, chunk, totals(fold), looks || i + 1 == last);
        const auto is_decided = [&](size_t fold) {
          return folds_[fold].is_decided(totals(fold), rows.count);
        };
        if (looks && std::ranges::all_of(folds, is_decided)) *decider = split + 1;
      }
      if (parts != nullptr) return;
      for (const size_t fold : folds) folds_[fold].finish(totals(fold), scratch, rows.count);
    }
    if (split == 0) sweep_rows(tile, rows, passes_.count);
  }

  /// With a `decider`, the other splits may have no totals.
  void join_splits(Tile tile, int64_t row_tile, Total* parts, int64_t decider) const {
    const Rows rows = rows_of(row_tile);
    sweep_rows(tile, rows, 0);
    for (size_t i = 0; i < folds_.size(); ++i) {
      const auto totals = [&](int64_t split) {
        return totals_of(tile, i, row_tile * tiling_.splits + split, parts);
      };
      for (int64_t split = 1; split < tiling_.splits && decider == 0; ++split)
        folds_[i].join(totals(0), totals(split), rows.count);
      folds_[i].finish(totals(std::max<int64_t>(decider - 1, 0)), tile.scratch, rows.count);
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
  ScratchPlan scratch_;
  /// The values along a row that are kept, for one chunk. Each chunk has such a block in scratch.
  ScratchPlan kept_;
  int64_t kept_start_ = 0;
  /// The offset, in either, of each value that has a place.
  std::vector<int64_t> places_;
  std::vector<Fold> folds_;
  /// Where those of each pass start, and where the last end.
  std::vector<size_t> first_fold_;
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
