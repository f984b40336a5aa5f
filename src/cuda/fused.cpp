// Generates the source of maps, reductions and row kernels.

#include <algorithm>

#include "core/util.h"
#include "cuda/geometry.h"
#include "cuda/launches.h"
#include "cuda/sharing.h"
#include "cuda/transpose.h"
#include "kernel/instructions.h"

namespace wootz::cuda {
namespace {

using Kind = Instruction::Kind;

/// Every fused kernel but a transposing map. A map is the case of one pass with no reductions.
class RowWriter {
 public:
  RowWriter(FusedKernel kernel, int64_t& workspace_bytes, bool clusters)
      : kernel_(std::move(kernel)),
        geometry_(choose_rows(kernel_, clusters)),
        passes_(kernel_),
        work_(passes_.work(kernel_, geometry_.one_round)),
        length_(folded_length()),
        out_(needs_wide_index(kernel_.shape, kernel_.strides)),
        runs_{kernel_, out_, geometry_.vector, length_ % geometry_.vector != 0},
        workspace_bytes_(workspace_bytes),
        leader_(neighbouring_loads(kernel_, geometry_.vector)),
        in_array_(values_in_arrays()) {}

  Launch write() && {
    open_run(kernel_, out_);
    if (geometry_.clustered) out_.line("enter_cluster();");
    find_row();
    for (size_t i = 0; i < kernel_.code.size(); ++i) declare(static_cast<int>(i));
    for (int pass = 0; pass < passes_.count; ++pass) {
      row_values(pass);
      sweep(pass);
      join(pass);
    }
    row_values(passes_.count);
    for (size_t i = 0; i < kernel_.stores.size(); ++i) {
      const Store& store = kernel_.stores[i];
      if (passes_.store_pass[i] >= 0) continue;
      for_each_row(fmt::format("if (live && lane == 0) out{}[{}] = {};", i, row_offset(store.access),
                               name(store.value)));
    }
    out_.line("}}");

    const std::string_view entry = passes_.reductions + passes_.scans == 0 ? "map"
                                   : passes_.splittable()                  ? "reduce"
                                                                           : "row";
    const std::string_view header = geometry_.clustered      ? "cluster.cuh"
                                    : passes_.scans > 0      ? "scan.cuh"
                                    : passes_.reductions > 0 ? "reduce.cuh"
                                                             : "elementwise.cuh";
    const int threads = geometry_.threads();
    return make_launch(entry, header, std::move(out_.fields), out_.text, geometry_.blocks(), threads,
                       geometry_.clustered ? Demands{.blocks_at_once = 1024 / threads,
                                                     .cluster = static_cast<int>(geometry_.splits)}
                                           : Demands{});
  }

 private:
  int64_t folded_length() {
    if (geometry_.abreast) fold_abreast(kernel_, geometry_.vector);
    return element_count(kernel_.inner_shape());
  }

  // Where a thread has several rows abreast, `j` counts them.
  void for_each_row(const std::string& statement) {
    if (geometry_.abreast) out_.unrolled("j", geometry_.vector);
    out_.line("{}", statement);
    if (geometry_.abreast) out_.line("}}");
  }
  std::string row_offset(const Access& access) {
    if (!geometry_.abreast) return fmt::format("row{}", access.strides);
    return fmt::format("row{} + j * {}", access.strides,
                       out_.index(fmt::format("step{}", access.strides), kernel_.strides_of(access).back()));
  }
  std::string_view of_row() const { return geometry_.abreast ? ".of[j]" : ""; }

  /// The values that outlive the loop which makes them. The others are locals, which compile faster.
  std::vector<bool> values_in_arrays() const {
    std::vector<bool> needed(kernel_.code.size(), passes_.scans > 0);
    for (const Store& store : kernel_.stores) needed[store.value] = true;
    for (int pass = 0; pass < passes_.count; ++pass) {
      for (size_t i = 0; i < needed.size(); ++i) {
        needed[i] = needed[i] || !kernel_.code[i].is_computed();
        for (const int arg : kernel_.code[i].args) {
          if (arg >= 0 && (work_[pass][i] || reduces_in(i, pass)) && !work_[pass][arg]) needed[arg] = true;
        }
      }
    }
    for (size_t i = 0; i < needed.size(); ++i) needed[i] = needed[i] && !passes_.per_row[i];
    return needed;
  }

  std::string pack_type(int load) const {
    const Dtype dtype = kernel_.code[load].dtype;
    return fmt::format("Pack<{}, {}>", type_name(dtype), kBufferAlignment / size_of(dtype));
  }

  void declare(int value) {
    const Instruction& each = kernel_.code[value];
    if (leader_[value] < 0 && in_array_[value]) runs_.declare(value, geometry_.packs);
    if (leader_[value] != value) return;
    if (in_array_[value]) return out_.line("{} v{}[{}];", pack_type(value), value, geometry_.packs);
    out_.line("const auto v{0} = *reinterpret_cast<const {1}*>(in{0} + row{2});", value, pack_type(value),
              each.access.strides);
  }

  void load(int value) {
    if (leader_[value] < 0) return runs_.load(value);
    out_.line("if (left > 0) v{0}[k] = *reinterpret_cast<const {1}*>(in{0} + at{2});", value,
              pack_type(value), kernel_.code[value].access.strides);
  }

  std::string name(int value) const {
    if (const int leader = leader_[value]; leader >= 0) {
      return fmt::format("v{}{}.of[{}]", leader, in_array_[value] ? "[k]" : "",
                         kernel_.code[value].access.offset - kernel_.code[leader].access.offset);
    }
    return in_array_[value] ? Runs::element(value)
                            : fmt::format("v{}{}", value, passes_.per_row[value] ? of_row() : "");
  }
  ValueName namer() const {
    return [this](int value) { return name(value); };
  }
  /// A map is always written as if it were split, so that its source does not depend on its size.
  bool splits() const { return geometry_.splits > 1 || (passes_.reductions == 0 && geometry_.one_round); }
  bool reduces_in(size_t value, int pass) const {
    return kernel_.code[value].kind == Kind::Reduce && passes_.known[value] == pass + 1;
  }

  void find_row() {
    const RowGeometry& g = geometry_;
    const int64_t rows = element_count(kernel_.outer_shape());
    out_.line("const int lane = threadIdx.x {};",
              g.across ? fmt::format("/ {}", g.rows) : fmt::format("% {}", g.lanes));
    out_.line("const int slot = threadIdx.x {};",
              g.across ? fmt::format("% {}", g.rows) : fmt::format("/ {}", g.lanes));
    // Blocks that run together should read memory that lies together.
    if (!splits()) {
      out_.line("const Index tile = blockIdx.x, split = 0;");
    } else if (kernel_.outer_rank == 0) {
      out_.line("const Index tile = 0, split = blockIdx.x;");
    } else {
      out_.line("Index {} = blockIdx.x;", g.across ? "split" : "tile");
      out_.line("const Index {} = {}.take_from({});", g.across ? "tile" : "split",
                out_.fields.divisor("blocks_together", g.across ? g.row_tiles : g.splits),
                g.across ? "split" : "tile");
    }
    out_.line("const bool live = tile * {} + slot < {};", g.rows, out_.index("rows", rows));
    out_.unravel(fmt::format("live ? tile * {} + slot : 0", g.rows), kernel_.shape, 0, kernel_.outer_rank);
    for (size_t i = 0; i < kernel_.strides.size(); ++i) {
      out_.line("const Index row{} = {};", i,
                out_.offset(strides_name(i), kernel_.strides[i], 0, kernel_.outer_rank));
    }
    out_.line("const Index begin = split * {};", out_.index("split_length", g.split_length));
    out_.line("const Index end = live ? op::minimum(begin + split_length, {}) : 0;",
              out_.index("length", length_));
  }

  /// The values of the whole row that become known before `pass`.
  void row_values(int pass) {
    // The last totals of a row are whole only in its first lane.
    const std::string_view real = pass == passes_.count ? "live && lane == 0" : "live";
    for (size_t i = 0; i < kernel_.code.size(); ++i) {
      const Instruction& each = kernel_.code[i];
      if (!passes_.per_row[i] || passes_.known[i] != pass || leader_[i] >= 0) continue;
      const std::string value = each.is_computed() ? applied(kernel_, static_cast<int>(i), namer(), real)
                                : each.kind == Kind::Reduce ? fmt::format("total{}{}.result()", i, of_row())
                                : each.kind == Kind::Scalar
                                    ? fmt::format("in{}", i)
                                    : fmt::format("in{}[{}]", i, row_offset(each.access));
      if (geometry_.abreast) {
        out_.line("Pack<{}, {}> v{};", type_name(each.dtype), geometry_.vector, i);
        for_each_row(fmt::format("v{}.of[j] = {};", i, value));
      } else {
        out_.line("const {} v{} = {};", type_name(each.dtype), i, value);
      }
    }
  }

  std::string reducer_type(size_t value) const {
    const Instruction& each = kernel_.code[value];
    const std::string one =
        fmt::format("reducer::{}<{}>", name_of(each.reducer), type_name(kernel_.code[each.args[0]].dtype));
    return geometry_.abreast ? fmt::format("reducer::Several<{}, {}>", one, geometry_.vector) : one;
  }

  /// The lanes whose runs lie end to end. A scan wants all the elements of a warp together.
  int lanes_together() const { return passes_.scans > 0 ? std::min(geometry_.lanes, 32) : geometry_.lanes; }

  /// Whether it divides every element of a long row by one number, whose reciprocal is worth keeping.
  bool keeps_divisor(int value) const {
    const Instruction& each = kernel_.code[value];
    return applies(each, Op::Divide) && each.dtype == float32 && passes_.per_row[each.args[1]] &&
           !geometry_.one_round && !geometry_.abreast;
  }

  /// Computes what `work` has of values `first` to before `last`, for element `j` of run `k`.
  void compute(const std::vector<bool>& work, int first, int last, std::string_view real) {
    for (int i = first; i < last; ++i) {
      const Instruction& each = kernel_.code[i];
      if (!work[i] || !each.is_computed()) continue;
      out_.line("{}{} = {};", in_array_[i] ? "" : fmt::format("const {} ", type_name(each.dtype)), name(i),
                keeps_divisor(i) ? fmt::format("divisor{}.divide({})", i, name(each.args[0]))
                                 : applied(kernel_, i, namer(), real));
    }
  }

  /// Makes a round's scans and all that comes before them. Returns the first value that is left to make.
  int scan(const std::vector<bool>& work) {
    const RowGeometry& g = geometry_;
    int done = 0;
    for (int i = 0; i < std::ssize(work); ++i) {
      const Instruction& each = kernel_.code[i];
      if (!work[i] || each.kind != Kind::Scan) continue;
      each_run();
      out_.unrolled("j", g.vector);
      compute(work, std::exchange(done, i), i, "j < left");
      out_.line("{} = j < left ? {} : 0;", name(i), name(each.args[0]));
      out_.line("}}");
      out_.line("}}");
      out_.line("Scanner<reducer::{}, {}, {}, {}, false, {}, {}>{{{{lane, slot}}}}.scan<true>(v{});",
                name_of(each.reducer), type_name(each.dtype), g.lanes, g.rows, g.packs, g.vector, i);
    }
    return done;
  }

  /// Opens the loop over a thread's runs in one round.
  void each_run() {
    out_.unrolled("k", geometry_.packs);
    out_.line("const Index position = first + k * {0}, left = room - k * {0};",
              lanes_together() * geometry_.vector);
    out_.unravel("position", kernel_.shape, kernel_.outer_rank, kernel_.shape.size());
    for (size_t i = 0; i < kernel_.strides.size(); ++i) {
      out_.line("const Index at{0} = row{0} + {1};", i,
                out_.offset(strides_name(i), kernel_.strides[i], kernel_.outer_rank, kernel_.shape.size()));
    }
  }

  void sweep(int pass) {
    const std::vector<bool>& work = work_[pass];
    const int size = static_cast<int>(kernel_.code.size());
    for (int i = 0; i < size; ++i) {
      if (reduces_in(i, pass)) out_.line("{} total{};", reducer_type(i), i);
    }
    out_.line("{{");
    for (int i = 0; i < size; ++i) {
      if (work[i] && keeps_divisor(i))
        out_.line("const op::KeptDivisor divisor{}({});", i, name(kernel_.code[i].args[1]));
    }
    if (geometry_.one_round) {
      const std::string run = geometry_.clustered ? "afresh(lane)"
                              : passes_.scans == 0
                                  ? "lane"
                                  : fmt::format("(lane / 32 * {} + lane % 32)", 32 * geometry_.packs);
      out_.line("const Index first = begin + {} * {};", run, geometry_.vector);
    } else {
      out_.line("#pragma unroll 1");
      out_.line("for (Index first = begin + lane * {}; first < end; first += {}) {{", geometry_.vector,
                geometry_.round());
    }
    out_.line("const Index room = end - first;");
    for (int i = 0; i < size; ++i) {
      // Each round is summed by itself first, which keeps a long sum accurate.
      if (reduces_in(i, pass) && kernel_.code[i].reducer == Reducer::Sum)
        out_.line("{} part{};", reducer_type(i), i);
    }
    // All of a round's loads are in flight before the first is used, or anything is stored.
    each_run();
    for (int i = 0; i < size; ++i) {
      if (work[i] && kernel_.code[i].access.strides >= 0 && (leader_[i] < 0 || leader_[i] == i)) load(i);
    }
    // A cluster has the registers for that only while it keeps nothing.
    int scanned = 0;
    if (!geometry_.clustered || pass == 0) {
      out_.line("}}");
      scanned = scan(work);
      each_run();
    }
    const bool masked = geometry_.masked;
    if (!masked) out_.line("if (left <= 0) continue;");
    out_.unrolled("j", geometry_.vector);
    compute(work, scanned, size, runs_.ragged || masked ? "j < left" : "true");
    for (int i = 0; i < size; ++i) {
      if (!reduces_in(i, pass)) continue;
      out_.line("{}{}{}{}.take({}, position + j);", runs_.ragged || masked ? "if (j < left) " : "",
                kernel_.code[i].reducer == Reducer::Sum ? "part" : "total", i, of_row(),
                name(kernel_.code[i].args[0]));
    }
    out_.line("}}");
    for (size_t i = 0; i < kernel_.stores.size(); ++i) {
      if (passes_.store_pass[i] != pass) continue;
      if (masked) out_.line("if (left > 0)");
      runs_.store(i, namer());
    }
    out_.line("}}");
    for (int i = 0; i < size; ++i) {
      if (reduces_in(i, pass) && kernel_.code[i].reducer == Reducer::Sum)
        out_.line("total{0}.join(part{0});", i);
    }
    if (!geometry_.one_round) out_.line("}}");
    out_.line("}}");
  }

  /// Joins the totals of a row's threads, and then of its blocks in the one that finishes last.
  void join(int pass) {
    // The largest total: a 64-bit value with a 64-bit position.
    constexpr int64_t kTotalBytes = 16;
    const std::string team =
        fmt::format("Team<{}, {}, {}>{{lane, slot}}", geometry_.lanes, geometry_.rows, geometry_.across);
    std::vector<size_t> totals;
    for (size_t i = 0; i < kernel_.code.size(); ++i) {
      if (reduces_in(i, pass)) totals.push_back(i);
    }
    for (const size_t i : totals) out_.line("{}.join(total{});", team, i);
    if (geometry_.clustered) {
      for (const size_t i : totals)
        out_.line("join_cluster<{}, {}>(total{}, split);", geometry_.splits, joins_++, i);
      return;
    }
    if (geometry_.splits == 1 || totals.empty()) return;
    out_.index("splits", geometry_.splits);
    for (const size_t i : totals) {
      out_.fields.pointer(fmt::format("parts{}", i), reducer_type(i), Fields::Late::Workspace, 0,
                          workspace_bytes_);
      workspace_bytes_ +=
          geometry_.blocks() * geometry_.rows * (geometry_.abreast ? geometry_.vector : 1) * kTotalBytes;
      out_.line("{0}.leave(total{1}, parts{1} + tile * splits * {2}, split);", team, i, geometry_.rows);
    }
    out_.line("if (!is_last_block({} + tile, splits)) return;",
              out_.fields.pointer("arrivals", "u32", Fields::Late::Counters));
    for (const size_t i : totals)
      out_.line("{0}.collect(total{1}, parts{1} + tile * splits * {2}, splits);", team, i, geometry_.rows);
  }

  FusedKernel kernel_;
  RowGeometry geometry_;
  Passes passes_;
  std::vector<std::vector<bool>> work_;
  int64_t length_;
  Writer out_;
  Runs runs_;
  int64_t& workspace_bytes_;
  std::vector<int> leader_;
  std::vector<bool> in_array_;
  int joins_ = 0;
};

}  // namespace

Launch fused_launch(const FusedKernel& kernel, int64_t& workspace_bytes, bool clusters) {
  FusedKernel arranged = kernel;
  return arrange_transpose(arranged) ? write_transpose(arranged)
                                     : RowWriter(std::move(arranged), workspace_bytes, clusters).write();
}

Recipe make_recipe(const FusedKernel& kernel, const Target& target) {
  Recipe recipe{.checks = kernel.checks_indices() ? "take" : ""};
  for (const FusedKernel& each : with_shared_work(kernel))
    recipe.launches.push_back(fused_launch(each, recipe.workspace_bytes, target.is_hopper()));
  return recipe;
}

}  // namespace wootz::cuda
