#include "cuda/disk_cache.h"

#include <doctest/doctest.h>

#include <fstream>

namespace fs = std::filesystem;

TEST_CASE("the disk cache is private, and drops what was used longest ago") {
  std::string scratch = fs::temp_directory_path() / "wootz-test-XXXXXX";
  REQUIRE(mkdtemp(scratch.data()) != nullptr);
  const fs::path folder = fs::path(scratch) / "cache";
  const wootz::cuda::DiskCache cache(folder, 2500);
  const std::string contents(1000, 'x');
  for (const char* key : {"a", "b", "c"}) cache.write(key, contents);
  CHECK(fs::status(folder).permissions() == fs::perms::owner_all);

  std::ofstream(folder / "notes.txt") << contents;
  for (const auto& entry : fs::directory_iterator(folder))
    fs::last_write_time(entry, fs::file_time_type::clock::now() - std::chrono::hours(1));
  CHECK(cache.read("a") == contents);
  CHECK(cache.read("c") == contents);
  cache.prune();
  CHECK(cache.read("a") == contents);
  CHECK(!cache.read("b"));
  CHECK(fs::exists(folder / "notes.txt"));
  fs::remove_all(scratch);
}
