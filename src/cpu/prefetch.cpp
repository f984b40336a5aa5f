#include "cpu/prefetch.h"

#include <algorithm>

#include "core/util.h"

namespace wootz::cpu {
namespace {

// A smaller input may well be in some core's L2.
constexpr int64_t kSmallestInput = 4 << 20;
// Covers the latency of memory. Half or twice as much times the same.
constexpr int64_t kBytesAhead = 8 << 10;

}  // namespace

std::vector<Prefetch> choose_prefetches(const FusedKernel& kernel, const Tiling& tiling, int passes) {
  // A plain copy or reduction never lets the hardware's prefetcher rest, and is slowed by help.
  const bool computes = std::ranges::any_of(kernel.code, [](const Instruction& each) {
    return each.kind == Instruction::Kind::Apply && each.op != Op::Cast;
  });
  // A pass that computes this much has the time to ask for everything.
  constexpr int64_t kBusy = 8;
  const std::vector<int64_t> work = passes > 1 ? work_of_passes(kernel) : std::vector<int64_t>{0};
  const auto busiest = static_cast<int>(std::ranges::max_element(work) - work.begin());
  std::vector<Prefetch> chosen;
  for (const Instruction& each : kernel.code) {
    if (each.kind != Instruction::Kind::Load) continue;
    const Strides& strides = kernel.strides_of(each.access);
    const auto item = static_cast<int64_t>(size_of(each.dtype));
    const auto same_buffer = [&](const Prefetch& other) {
      return other.place.access.buffer == each.access.buffer;
    };
    if (distinct_elements(kernel.shape, strides) * item < kSmallestInput ||
        std::ranges::any_of(chosen, same_buffer))
      continue;

    // Else the later passes, which work from the cache, take turns to ask for the next tile.
    const int pass = work[busiest] >= kBusy
                         ? busiest
                         : passes - 1 - static_cast<int>(chosen.size()) % std::max(passes - 1, 1);
    const auto ask = [&](int64_t line_stride, int64_t elements_ahead) {
      chosen.push_back({pass,
                        {Place::Home::Buffer,
                         each.dtype,
                         {line_stride, 1},
                         elements_ahead * item,
                         each.access,
                         tiling.length}});
    };
    const int64_t next_row = strides[kernel.outer_rank - 1];
    const int64_t next_element = strides.back();
    const bool end_to_end = next_element == 1 && next_row == tiling.length;
    if (tiling.packed) {
      // A stage takes a whole tile before the machine starts on it.
      const int64_t line = tiling.across ? tiling.rows : tiling.parts * tiling.length;
      if ((tiling.across ? next_element : next_row) == line && (tiling.across || next_element == 1) &&
          (tiling.parts == 1 || strides[kernel.outer_rank] == tiling.length))
        ask(line, std::max(kBytesAhead / item, tiling.rows * tiling.parts * tiling.length));
    } else if (tiling.across) {
      if (end_to_end) ask(tiling.rows, 2 * tiling.rows * tiling.length);
      if (next_row == 1 && !end_to_end && passes == 1)
        ask(next_element, next_element * std::max<int64_t>(kBytesAhead / (tiling.rows * item), 2));
    } else if (next_element == 1 && passes > 1) {
      if (tiling.chunks == 1) ask(next_row, tiling.rows * next_row);
    } else if (next_element == 1 && computes && (end_to_end || tiling.length * item > kBytesAhead)) {
      ask(next_row, kBytesAhead / item);
    }
  }
  return chosen;
}

}  // namespace wootz::cpu
