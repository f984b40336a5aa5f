#pragma once

#include <cstddef>
#include <new>
#include <span>
#include <string>
#include <utility>

namespace wootz {

class array;

/// Thrown when a device has no room for an array, even with the cache emptied.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

// The counters are in bytes and cover all devices together.

/// Memory that arrays and running kernels hold.
size_t get_active_memory();
/// The most active memory since the start, or since `reset_peak_memory`.
size_t get_peak_memory();
void reset_peak_memory();
/// Freed memory that is kept for reuse.
size_t get_cache_memory();
/// Returns the cached memory to the system.
void clear_cache();
/// Bounds the cache; 0 turns it off. Returns the previous limit.
size_t set_cache_limit(size_t bytes);
/// The cache gives way so that it and active memory together stay within `bytes`. Arrays may
/// still exceed it. Returns the previous limit.
size_t set_memory_limit(size_t bytes);
size_t get_memory_limit();
/// The size of the buffers that evaluated arrays keep alive, each counted once.
size_t get_array_buffer_size(std::span<const array> arrays);

}  // namespace wootz
