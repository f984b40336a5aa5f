#include "runtime/arena.h"

#include <map>

#include "core/util.h"

namespace wootz::runtime {
namespace {

/// A best-fit allocator over a range that grows.
class Ranges {
 public:
  int64_t take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) {
      give(end, bytes);
      best = std::prev(gaps_.end());
      best->second = bytes;
      end = best->first + bytes;
    }
    const auto [start, length] = *best;
    gaps_.erase(best);
    if (length > bytes) gaps_[start + bytes] = length - bytes;
    return start;
  }

  void give(int64_t start, int64_t bytes) {
    const auto gap = gaps_.emplace(start, bytes).first;
    join_next(gap);
    if (gap != gaps_.begin()) join_next(std::prev(gap));
  }

  int64_t end = 0;

 private:
  void join_next(std::map<int64_t, int64_t>::iterator gap) {
    const auto next = std::next(gap);
    if (next == gaps_.end() || gap->first + gap->second != next->first) return;
    gap->second += next->second;
    gaps_.erase(next);
  }

  /// The length of each, by its start.
  std::map<int64_t, int64_t> gaps_;
};

int64_t padded(int64_t bytes) { return round_up(std::max<int64_t>(bytes, 1), kArenaAlignment); }

}  // namespace

Arena::Arena(const Program& program, const std::vector<bool>& outside)
    : offsets(program.plan.slot_count, kOutside) {
  Ranges ranges;
  // The bytes that each slot must give back.
  std::vector<int64_t> owned(offsets.size(), 0);
  for (size_t step = 0; step < program.plan.launches.size(); ++step) {
    const plan::Launch& launch = program.plan.launches[step];
    skipped.push_back(false);
    for (const auto& [slot, size, donor] : launch.allocations) {
      if (outside[slot]) continue;
      const bool donated = donor >= 0 && owned[donor] > 0;
      owned[slot] = donated ? std::exchange(owned[donor], 0) : padded(size);
      offsets[slot] = donated ? offsets[donor] : ranges.take(owned[slot]);
      if (donated && launch.plain_copy) skipped.back() = true;
    }
    const int64_t workspace = padded(static_cast<int64_t>(program.executables[step]->workspace_bytes()));
    workspaces.push_back(ranges.take(workspace));
    ranges.give(workspaces.back(), workspace);
    for (const int slot : launch.releases) {
      if (owned[slot] > 0) ranges.give(offsets[slot], std::exchange(owned[slot], 0));
    }
  }
  bytes = ranges.end;
}

}  // namespace wootz::runtime
