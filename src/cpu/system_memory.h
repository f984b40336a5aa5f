#pragma once

#include <cstddef>
#include <string>
#include <utility>

namespace wootz::cpu {

/// What the machine, and the process's cgroup, allow. Linux grants more memory than there is, and kills a
/// process when it touches too much, so this must be asked first.
class SystemMemory {
 public:
  /// `root` goes before the paths of /proc and /sys.
  explicit SystemMemory(std::string root = "") : root_(std::move(root)) {}

  size_t total() const;
  /// How much more can be touched, swap included, once all of the `held` bytes of this process are.
  size_t spare(size_t held) const;

 private:
  std::string root_;
};

}  // namespace wootz::cpu
