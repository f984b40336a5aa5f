#include "cpu/pages.h"

#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <new>

#include "core/util.h"
#include "wootz/memory.h"

namespace wootz::cpu {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;

struct ThreadScratch {
  ThreadScratch() = default;
  ThreadScratch(const ThreadScratch&) = delete;
  ThreadScratch& operator=(const ThreadScratch&) = delete;
  ~ThreadScratch() { release_pages(block, bytes); }

  void* block = nullptr;
  size_t bytes = 0;
};

}  // namespace

void* allocate_pages(size_t bytes) {
  if (bytes < kHugePage)
    return std::aligned_alloc(kCacheLine, round_up(static_cast<int64_t>(bytes), kCacheLine));
  // Mapped with a page to spare, of which the unaligned ends are given back.
  const int64_t length = round_up(static_cast<int64_t>(bytes), kHugePage);
  void* mapped =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const int64_t lead = -reinterpret_cast<intptr_t>(mapped) & (kHugePage - 1);
  char* start = static_cast<char*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(start + length, kHugePage - lead);
  madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

void release_pages(void* pointer, size_t bytes) {
  if (bytes < kHugePage) return std::free(pointer);
  munmap(pointer, round_up(static_cast<int64_t>(bytes), kHugePage));
}

char* scratch(size_t bytes) {
  thread_local ThreadScratch own;
  if (bytes > own.bytes) {
    void* larger = allocate_pages(std::bit_ceil(bytes));
    if (larger == nullptr) {
      clear_cache();
      larger = allocate_pages(std::bit_ceil(bytes));
    }
    if (larger == nullptr) throw std::bad_alloc();
    release_pages(own.block, own.bytes);
    own.block = larger;
    own.bytes = std::bit_ceil(bytes);
  }
  return static_cast<char*>(own.block);
}

}  // namespace wootz::cpu
