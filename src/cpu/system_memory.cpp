#include "cpu/system_memory.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <fstream>
#include <optional>

namespace wootz::cpu {
namespace {

constexpr int64_t kKilobyte = 1024;

/// A file of the kernel's that has one number, or lines of a name and a number.
class Figures {
 public:
  explicit Figures(const std::string& path) { std::getline(std::ifstream(path), text_, '\0'); }

  /// Nothing if it is missing, or is no number, such as "max".
  std::optional<int64_t> operator[](std::string_view name) const {
    for (size_t at = 0; at < text_.size(); at = std::min(text_.find('\n', at), text_.size()) + 1) {
      if (text_.compare(at, name.size(), name) != 0) continue;
      const size_t digits = std::min(text_.find_first_not_of(" \t", at + name.size()), text_.size());
      int64_t value = 0;
      if (std::from_chars(&text_[digits], text_.data() + text_.size(), value).ec == std::errc()) return value;
    }
    return std::nullopt;
  }

 private:
  std::string text_;
};

}  // namespace

size_t SystemMemory::total() const {
  const int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min(physical, Figures(root_ + "/sys/fs/cgroup/memory.max")[""].value_or(physical));
}

size_t SystemMemory::spare(size_t held) const {
  const Figures machine(root_ + "/proc/meminfo"), process(root_ + "/proc/self/status");
  const std::optional<int64_t> available = machine["MemAvailable:"], touched = process["RssAnon:"];
  if (!available) return SIZE_MAX;
  int64_t room = *available * kKilobyte, swap = machine["SwapFree:"].value_or(0) * kKilobyte;

  const auto cgroup = [&](const char* file) { return Figures(root_ + "/sys/fs/cgroup/memory." + file); };
  if (const std::optional<int64_t> limit = cgroup("max")[""]) {
    const Figures uses = cgroup("stat");
    int64_t used = cgroup("current")[""].value_or(0);
    for (const char* reclaimable : {"active_file ", "inactive_file ", "slab_reclaimable "})
      used -= uses[reclaimable].value_or(0);
    room = std::min(room, *limit - used);
    if (const std::optional<int64_t> most = cgroup("swap.max")[""])
      swap = std::min(swap, *most - cgroup("swap.current")[""].value_or(0));
  }
  // A kernel's outputs are all allocated before any is touched.
  const int64_t untouched =
      touched ? static_cast<int64_t>(held) - (*touched + process["VmSwap:"].value_or(0)) * kKilobyte : 0;
  return std::max<int64_t>(room + swap - std::max<int64_t>(untouched, 0), 0);
}

}  // namespace wootz::cpu
