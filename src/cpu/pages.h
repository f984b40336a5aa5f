#pragma once

#include <cstddef>
#include <cstdint>

namespace wootz::cpu {

inline constexpr int64_t kCacheLine = 64;

/// Asking for L2 keeps about twice as many lines in flight as asking for L1. Any address will do.
[[gnu::always_inline]] inline void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Memory aligned to a cache line, on huge pages if it is large. Null if there is no room.
void* allocate_pages(size_t bytes);
void release_pages(void* pointer, size_t bytes);

/// The calling thread's working memory, valid until its next call. Throws std::bad_alloc.
char* scratch(size_t bytes);

/// Hands out the offsets of regions in one block of working memory.
class ScratchPlan {
 public:
  int64_t add(int64_t bytes) {
    const int64_t start = size_;
    size_ += (bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
    return start;
  }
  int64_t size() const { return size_; }

 private:
  int64_t size_ = 0;
};

}  // namespace wootz::cpu
