#include "cuda/transpose.h"

#include <algorithm>

#include "core/util.h"
#include "cuda/geometry.h"
#include "cuda/launches.h"

namespace wootz::cuda {

using Kind = Instruction::Kind;

Launch write_transpose(const FusedKernel& kernel) {
  constexpr int kThreads = 256;
  constexpr int64_t kSharedBytes = 40 << 10;
  constexpr size_t kShortBody = 8;
  const size_t down = kernel.shape.size() - 2;
  const size_t along = down + 1;
  const int size = static_cast<int>(kernel.code.size());
  const int side =
      kernel.code.size() <= kShortBody && std::min(kernel.shape[down], kernel.shape[along]) >= 64 ? 64 : 32;
  const int rounds = side * side / kThreads;
  Shape tiles = kernel.shape;
  for (const size_t axis : {down, along}) tiles[axis] = ceil_div(tiles[axis], side);

  Writer out(needs_wide_index(kernel.shape, kernel.strides));
  open_run(kernel, out);
  out.unravel("blockIdx.x", tiles, 0, tiles.size());
  out.line("const Index top = i{} * {}, side = i{} * {};", down, side, along, side);
  out.line("const int x = threadIdx.x % {0}, y0 = threadIdx.x / {0};", side);
  const auto each_element = [&](bool turned) {
    out.unrolled("k", rounds);
    out.line("const int y = y0 + k * {};", kThreads / side);
    out.line("const Index i{} = top + {}, i{} = side + {};", down, turned ? 'x' : 'y', along,
             turned ? 'y' : 'x');
    out.line("const bool inside = i{} < {} && i{} < {};", down, out.index("height", kernel.shape[down]),
             along, out.index("width", kernel.shape[along]));
  };
  const auto at = [&](const Access& access) {
    return out.offset(strides_name(access.strides), kernel.strides_of(access), 0, kernel.shape.size());
  };

  std::vector<bool> staged(size, false);
  int64_t shared_bytes = 0;
  for (int i = 0; i < size; ++i) {
    const Instruction& each = kernel.code[i];
    if (each.access.strides < 0) continue;
    const Strides& strides = kernel.strides_of(each.access);
    const int64_t bytes = int64_t{side} * (side + 1) * static_cast<int64_t>(size_of(each.dtype));
    staged[i] = each.kind == Kind::Load && strides[down] == 1 && strides[along] != 0 &&
                shared_bytes + bytes <= kSharedBytes;
    shared_bytes += staged[i] ? bytes : 0;
    out.line("{} loaded{}[{}];", type_name(each.dtype), i, rounds);
    each_element(staged[i]);
    out.line("loaded{0}[k] = inside ? in{0}[{1}] : {2}{{}};", i, at(each.access), type_name(each.dtype));
    out.line("}}");
  }
  for (int i = 0; i < size; ++i) {
    if (!staged[i]) continue;
    out.line("__shared__ {} turned{}[{}][{}];", type_name(kernel.code[i].dtype), i, side, side + 1);
    each_element(true);
    out.line("turned{0}[y][x] = loaded{0}[k];", i);
    out.line("}}");
  }
  out.line("__syncthreads();");
  each_element(false);
  const ValueName name = [](int value) { return fmt::format("v{}", value); };
  for (int i = 0; i < size; ++i) {
    const Instruction& each = kernel.code[i];
    const std::string value = each.is_computed()          ? applied(kernel, i, name, "inside")
                              : each.kind == Kind::Scalar ? fmt::format("in{}", i)
                              : staged[i]                 ? fmt::format("turned{}[x][y]", i)
                                                          : fmt::format("loaded{}[k]", i);
    out.line("const {} v{} = {};", type_name(each.dtype), i, value);
  }
  for (size_t i = 0; i < kernel.stores.size(); ++i)
    out.line("if (inside) out{}[{}] = v{};", i, at(kernel.stores[i].access), kernel.stores[i].value);
  out.line("}}");
  out.line("}}");
  return make_launch("transpose", "elementwise.cuh", std::move(out.fields), out.text, element_count(tiles),
                     kThreads);
}

}  // namespace wootz::cuda
