#include "cpu/system_memory.h"

#include <doctest/doctest.h>

#include <filesystem>
#include <fstream>

namespace fs = std::filesystem;

TEST_CASE("spare memory is the least that the machine and the cgroup leave") {
  constexpr size_t kKilobyte = 1024;
  std::string root = fs::temp_directory_path() / "wootz-test-XXXXXX";
  REQUIRE(mkdtemp(root.data()) != nullptr);
  const auto write = [&](const std::string& name, const char* text) {
    fs::create_directories(fs::path(root + name).parent_path());
    std::ofstream(root + name) << text;
  };
  const wootz::cpu::SystemMemory memory(root);
  CHECK(memory.spare(0) == SIZE_MAX);

  write("/proc/meminfo", "MemTotal: 900 kB\nMemAvailable:     500 kB\nSwapFree: 20 kB\n");
  write("/proc/self/status", "RssAnon:\t 90 kB\nVmSwap:\t 10 kB\n");
  write("/sys/fs/cgroup/memory.max", "max\n");
  CHECK(memory.spare(100 * kKilobyte) == 520 * kKilobyte);
  CHECK(memory.spare(300 * kKilobyte) == 320 * kKilobyte);
  CHECK(memory.spare(900 * kKilobyte) == 0);

  write("/sys/fs/cgroup/memory.max", "10000\n");
  write("/sys/fs/cgroup/memory.current", "9000\n");
  write("/sys/fs/cgroup/memory.stat", "anon 8000\ninactive_file 300\nactive_file 40\n");
  write("/sys/fs/cgroup/memory.swap.max", "0\n");
  CHECK(memory.total() == 10000);
  CHECK(memory.spare(0) == 1340);
  fs::remove_all(root);
}
