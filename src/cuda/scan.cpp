// Generates the source of scans. Where there are too few to fill the device, each is split among
// blocks, and an earlier launch leaves the total of each split.

#include "kernel/families/scan.h"

#include "cuda/geometry.h"
#include "cuda/launches.h"

namespace wootz::cuda {
namespace {

using Kind = Instruction::Kind;

/// For a map with the scan on its last axis.
RowGeometry choose_scan(const FusedKernel& map) {
  // Enough loads in flight to cover the latency of memory.
  constexpr int kElements = 16, kBlock = 256;
  // With fewer blocks than this, scans are split into about four times as many.
  constexpr int64_t kFewestBlocks = 128, kFewestRounds = 8;
  const int64_t inner = map.shape[1], length = map.shape[2], rows = map.shape[0] * inner;
  RowGeometry geometry{.across = inner > 1};
  if (geometry.across) {
    geometry.packs = power_of_two(length, kElements);
    // A warp reads one line of neighbouring scans.
    const int together = power_of_two(inner, 32);
    geometry.lanes =
        power_of_two(ceil_div(length, geometry.round()), (rows >= (1 << 16) ? 1 : 2) * kBlock / together);
    geometry.rows = std::max(together, kBlock / geometry.lanes);
  } else {
    geometry.vector = vector_width(map, 4);
    geometry.packs = power_of_two(ceil_div(length, 32 * geometry.vector), kElements / geometry.vector);
    const bool sparse = rows >= kFewestBlocks && rows < 4 * kFewestBlocks;
    geometry.lanes = power_of_two(ceil_div(length, geometry.round()), sparse ? 4 * kBlock : kBlock);
    geometry.rows = std::max(kBlock / geometry.lanes, 1);
  }
  geometry.row_tiles = ceil_div(rows, geometry.rows);
  int64_t rounds = ceil_div(length, geometry.round());
  if (geometry.row_tiles < kFewestBlocks && rounds >= kFewestRounds)
    rounds = ceil_div(rounds, ceil_div(8 * kFewestBlocks, geometry.row_tiles));
  geometry.split_length = rounds * geometry.round();
  geometry.splits = ceil_div(length, geometry.split_length);
  return geometry;
}

/// `map` computes the scan's input in `lane`, and stores its last value, which is the scan's result.
Launch write_scan(const family::Scan& family, const FusedKernel& map, int input, const RowGeometry& g,
                  bool stores) {
  constexpr std::string_view kReducers[] = {"sum", "prod", "min", "max", "logsumexp"};
  const std::string_view lane = type_name(map.code[input].dtype);
  Writer out(needs_wide_index(map.shape, map.strides));
  const Runs runs{map, out, g.vector, map.shape[2] % g.vector != 0};
  declare_operands(map, out.fields);
  out.line("using Scan = Scanner<reducer::{}, {}, {}, {}, {}, {}, {}>;",
           kReducers[static_cast<int>(family.kind)], lane, g.lanes, g.rows, g.across, g.packs, g.vector);
  out.line("void run() const {{");
  out.line("const int lane = threadIdx.x {0} {2}, slot = threadIdx.x {1} {2};", g.across ? '/' : '%',
           g.across ? '%' : '/', g.across ? g.rows : g.lanes);
  out.line("Index split = blockIdx.x;");
  out.line("const Index tile = {}.take_from(split);", out.fields.divisor("tiles", g.row_tiles));
  out.line("const bool live = tile * {} + slot < {};", g.rows,
           out.index("rows", map.shape[0] * map.shape[1]));
  out.unravel(fmt::format("live ? tile * {} + slot : 0", g.rows), map.shape, 0, 2);
  out.line("const Index begin = split * {};", out.index("split_length", g.split_length));
  out.line("const Index end = op::minimum(begin + split_length, {});", out.index("length", map.shape[2]));
  out.line("Scan scan{{{{lane, slot}}}};");
  const std::string totals = fmt::format("reinterpret_cast<Scan::Carried*>({}) + tile * {} * {}",
                                         out.fields.pointer("totals", "char", Fields::Late::Workspace),
                                         out.index("splits", g.splits), g.rows);
  if (stores && g.splits > 1) out.line("scan.team.collect(scan.carried, {}, split);", totals);

  const auto each_run = [&] {
    out.unrolled("k", g.packs);
    out.line("const Index i2 = first + scan.place(k), left = live ? end - i2 : 0;");
    for (size_t i = 0; i < map.strides.size(); ++i)
      out.line("const Index at{} = {};", i, out.offset(strides_name(i), map.strides[i], 0, 3));
  };
  const auto is_read = [&](int value) { return map.code[value].access.strides >= 0; };
  const ValueName name = [&](int value) {
    return is_read(value) ? Runs::element(value)
                          : fmt::format("{}{}", map.code[value].kind == Kind::Scalar ? "in" : "v", value);
  };
  out.line("#pragma unroll 1");
  out.line("for (Index first = begin; first < end; first += {}) {{", g.round());
  for (int i = 0; i <= input; ++i) {
    if (is_read(i)) runs.declare(i, g.packs);
  }
  each_run();
  for (int i = 0; i <= input; ++i) {
    if (is_read(i)) runs.load(i);
  }
  out.line("}}");
  out.line("Pack<{}, {}> x[{}];", lane, g.vector, g.packs);
  each_run();
  out.unrolled("j", g.vector);
  for (int i = 0; i <= input; ++i) {
    if (map.code[i].kind == Kind::Apply)
      out.line("const {} v{} = {};", type_name(map.code[i].dtype), i, applied(map, i, name));
  }
  out.line("x[k].of[j] = j < left ? {} : Scan::identity();", name(input));
  out.line("}}");
  out.line("}}");
  out.line("scan.scan<{}>(x);", family.inclusive);
  if (stores) {
    each_run();
    out.line("if (left <= 0) continue;");
    runs.store(0, [&](int value) { return applied(map, value, [](int) { return "x[k].of[j]"; }); });
    out.line("}}");
  }
  out.line("}}");
  if (!stores) out.line("scan.team.leave(scan.carried, {}, split);", totals);
  out.line("}}");
  return make_launch(stores ? "scan" : "scan_totals", "scan.cuh", std::move(out.fields), out.text, g.blocks(),
                     g.threads());
}

}  // namespace

Recipe make_recipe(const family::Scan& family, const CallKernel& call, const Target& /*target*/) {
  FusedKernel map = family.oriented(call);
  map.move_axis(1, 2);
  for (Strides& strides : map.strides) {
    for (size_t axis = 0; axis < 2; ++axis) strides[axis] *= map.shape[axis] > 1 ? 1 : 0;
  }
  const int input = std::exchange(map.stores[0].value, static_cast<int>(map.code.size()));
  map.code.push_back(
      {.kind = Kind::Apply, .dtype = call.outputs[0].dtype, .op = Op::Cast, .args = {input, -1, -1}});
  const RowGeometry geometry = choose_scan(map);
  Recipe recipe;
  if (geometry.splits > 1) {
    reserve_workspace(recipe, geometry.blocks() * geometry.rows * static_cast<int64_t>(sizeof(double)));
    recipe.launches.push_back(write_scan(family, map, input, geometry, false));
  }
  recipe.launches.push_back(write_scan(family, map, input, geometry, true));
  return recipe;
}

}  // namespace wootz::cuda
