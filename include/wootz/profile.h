#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "wootz/eval.h"

namespace wootz {

/// The runs of one kernel at one size, or of one transfer between the devices.
struct ProfiledKernel : KernelSummary {
  /// What it computes in, or stores.
  Dtype dtype = float32;
  /// Of one run, like the bytes. An elementwise op counts as one, and a masked product as if it were dense.
  double flops = 0;
  int64_t calls = 0;
  /// Of all its runs.
  double seconds = 0;

  double gigabytes_per_second() const { return rate(static_cast<double>(bytes_read + bytes_written)); }
  double gigaflops_per_second() const { return rate(flops); }

 private:
  double rate(double each) const {
    return seconds > 0 ? each * static_cast<double>(calls) / seconds / 1e9 : 0;
  }
};

/// Times the kernels that any thread launches, from when it is made until it is stopped.
class Profile {
 public:
  Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  /// Waits for the GPU's kernels. The calls below do that too, but leave it running.
  void stop();
  /// The one that took the most time first.
  std::vector<ProfiledKernel> kernels() const;
  /// The first `rows` of `kernels()` as text, with the totals.
  std::string table(size_t rows = 30) const;
  /// Writes a trace that Perfetto opens, in Chrome's JSON format. Throws FileError.
  void save(const std::filesystem::path& path) const;

  struct Record;

 private:
  std::unique_ptr<Record> record_;
};

}  // namespace wootz
