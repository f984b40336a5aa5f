#include "cuda/disk_cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace wootz::cuda {
namespace {

namespace fs = std::filesystem;

// An entry is named by its key's digest. It holds the digest of that name and the contents, then
// the contents.
constexpr size_t kDigestLength = 32;
constexpr std::string_view kExtension = ".kernel";

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string name_for(std::string_view key) { return digest(key).append(kExtension); }
std::string checksum(std::string_view key, std::string_view contents) {
  return digest(name_for(key).append(contents));
}

/// Nothing unless it is a plain file that only this user could have written: a checksum finds damage, but
/// anyone can make one.
std::string read_own_file(const fs::path& path, uintmax_t most_bytes) {
  const int file = open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return "";
  std::string bytes;
  struct stat facts{};
  if (fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_uid == geteuid() &&
      (facts.st_mode & (S_IWGRP | S_IWOTH)) == 0 && std::cmp_less_equal(facts.st_size, most_bytes)) {
    bytes.resize(facts.st_size);
    bytes.resize(std::max<ssize_t>(::read(file, bytes.data(), bytes.size()), 0));
  }
  close(file);
  return bytes;
}

}  // namespace

std::optional<std::string> DiskCache::read(std::string_view key) const {
  const fs::path file = folder_ / name_for(key);
  const std::string whole = read_own_file(file, most_bytes_);
  const std::string_view entry = whole;
  if (entry.size() <= kDigestLength || !entry.starts_with(checksum(key, entry.substr(kDigestLength))))
    return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(file, fs::file_time_type::clock::now(), ignored);
  return std::string(entry.substr(kDigestLength));
}

void DiskCache::write(std::string_view key, std::string_view contents) const {
  std::error_code ignored;
  if (fs::create_directories(folder_, ignored)) fs::permissions(folder_, fs::perms::owner_all, ignored);
  std::string draft = folder_ / fmt::format("draft-XXXXXX{}", kExtension);
  const int file = mkostemps(draft.data(), kExtension.size(), O_CLOEXEC);
  if (file < 0) return;
  const std::string entry = checksum(key, contents).append(contents);
  const bool whole = ::write(file, entry.data(), entry.size()) == static_cast<ssize_t>(entry.size());
  if (close(file) == 0 && whole) fs::rename(draft, folder_ / name_for(key), ignored);
  fs::remove(draft, ignored);
}

void DiskCache::prune() const {
  struct Entry {
    fs::file_time_type used;
    uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator each(folder_, error); !error && each != fs::directory_iterator();
       each.increment(error)) {
    std::error_code gone;
    Entry entry{each->last_write_time(gone), each->file_size(gone), each->path()};
    if (!gone && entry.path.extension() == kExtension) entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  uintmax_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > most_bytes_) fs::remove(entry.path, error);
  }
}

}  // namespace wootz::cuda
