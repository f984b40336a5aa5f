#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace wootz::cuda {

/// Compiled kernels in a folder that processes share. Whatever goes wrong with it costs a
/// recompile and nothing else, so no call here throws.
class DiskCache {
 public:
  DiskCache(std::filesystem::path folder, uintmax_t most_bytes)
      : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  /// `key` is everything that the contents depend on.
  std::optional<std::string> read(std::string_view key) const;
  void write(std::string_view key, std::string_view contents) const;
  /// Removes the entries that were used longest ago, until the rest fit.
  void prune() const;

 private:
  std::filesystem::path folder_;
  uintmax_t most_bytes_;
};

}  // namespace wootz::cuda
