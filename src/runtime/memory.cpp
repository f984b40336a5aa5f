// One cache of freed blocks for both devices, and the counters over it.

#include "wootz/memory.h"

#include <bit>
#include <deque>
#include <map>
#include <set>

#include "core/error.h"
#include "graph/node.h"
#include "runtime/runtime.h"

namespace wootz {
namespace {

std::atomic<bool> caching = true;

/// Sizes are rounded up to one of 16 steps between powers of two, which wastes at most 6%. With no cache
/// there is no reason to, and a memory checker then sees where each array ends.
size_t capacity_for(size_t bytes) {
  constexpr size_t kSmallest = 64;
  const size_t step = caching ? std::max(std::bit_floor(bytes) / 16, kSmallest) : kBufferAlignment;
  return std::max((bytes + step - 1) / step, size_t{1}) * step;
}

class Pool {
 public:
  void* take(DeviceType device, size_t capacity) {
    const std::scoped_lock guard(lock);
    void* pointer = nullptr;
    if (Bin& bin = bins_[key(device, capacity)]; !bin.empty()) {
      pointer = bin.back().pointer;
      bin.pop_back();
      cached -= capacity;
    } else {
      pointer = take_new(device, capacity);
    }
    active += capacity;
    peak = std::max(peak, active);
    return pointer;
  }

  bool take_again(DeviceType device, size_t capacity, const void* pointer) {
    const std::scoped_lock guard(lock);
    Bin& bin = bins_[key(device, capacity)];
    const auto found = std::ranges::find(bin.rbegin(), bin.rend(), pointer, &Block::pointer);
    if (found == bin.rend()) return false;
    bin.erase(std::prev(found.base()));
    cached -= capacity;
    active += capacity;
    peak = std::max(peak, active);
    return true;
  }

  void give(DeviceType device, void* pointer, size_t capacity) {
    const std::scoped_lock guard(lock);
    active -= capacity;
    cached += capacity;
    bins_[key(device, capacity)].push_back({pointer, ++clock_});
    shrink_to(allowance(0));
  }

  /// Releases the blocks that have lain unused for longest.
  void shrink_to(size_t bytes) {
    while (cached > bytes) {
      std::erase_if(bins_, [](const auto& entry) { return entry.second.empty(); });
      auto& [oldest_key, bin] =
          *std::ranges::min_element(bins_, {}, [](const auto& e) { return e.second.front().freed; });
      const size_t capacity = oldest_key & ~size_t{1};
      owners_[oldest_key & 1]->release(bin.front().pointer, capacity);
      bin.pop_front();
      cached -= capacity;
    }
  }

  void empty_cache() {
    for (const auto& [bin_key, bin] : std::exchange(bins_, {})) {
      for (const Block& block : bin) owners_[bin_key & 1]->release(block.pointer, bin_key & ~size_t{1});
    }
    cached = 0;
  }

  /// How much may stay cached once `incoming` more bytes are active.
  size_t allowance(size_t incoming) const {
    return std::min(cache_limit, memory_limit - std::min(memory_limit, active + incoming));
  }

  std::mutex lock;
  size_t active = 0;
  size_t peak = 0;
  size_t cached = 0;
  size_t memory_limit = most_of(Device::cpu);
  size_t cache_limit = runtime::backend(Device::cpu).total_memory() / 4;

 private:
  struct Block {
    void* pointer;
    uint64_t freed;
  };
  using Bin = std::deque<Block>;

  /// The cache leaves room for the rest of the program.
  static size_t most_of(DeviceType device) { return runtime::backend(device).total_memory() / 10 * 9; }

  // Capacities are even, which leaves the lowest bit for the device.
  static size_t key(DeviceType device, size_t capacity) { return capacity | static_cast<size_t>(device); }

  void* take_new(DeviceType device, size_t capacity) {
    Backend& owner = runtime::backend(device);
    const bool is_first = std::exchange(owners_[static_cast<size_t>(device)], &owner) == nullptr;
    // The first limit was the host's alone, whose memory may be the smaller.
    if (is_first && device == Device::gpu && memory_limit == most_of(Device::cpu))
      memory_limit += most_of(device);
    shrink_to(allowance(capacity));
    void* pointer = owner.allocate(capacity);
    if (pointer == nullptr) {
      empty_cache();
      pointer = owner.allocate(capacity);
    }
    if (pointer == nullptr) {
      fail<OutOfMemory>("out of memory on {}: asked for {} bytes with {} in use, of {} in all",
                        to_string(Device(device)), capacity, active, owner.total_memory());
    }
    return pointer;
  }

  std::map<size_t, Bin> bins_;
  std::array<Backend*, 2> owners_{};
  uint64_t clock_ = 0;
};

// Never destroyed: arrays with static storage may outlive any other object.
Pool& pool() {
  static auto* const instance = new Pool;
  return *instance;
}

template <DeviceType kDevice>
void give_back(void* pointer, size_t capacity) {
  pool().give(kDevice, pointer, capacity);
}

Memory owned(DeviceType device, void* pointer, size_t capacity) {
  return {pointer, capacity, device == Device::cpu ? give_back<Device::cpu> : give_back<Device::gpu>};
}

size_t read_counter(size_t Pool::* counter) {
  const std::scoped_lock guard(pool().lock);
  return pool().*counter;
}

size_t set_limit(size_t Pool::* limit, size_t bytes) {
  const std::scoped_lock guard(pool().lock);
  const size_t previous = std::exchange(pool().*limit, bytes);
  pool().shrink_to(pool().allowance(0));
  return previous;
}

}  // namespace

std::mutex& runtime::memory_lock() { return pool().lock; }

Memory runtime::allocate(DeviceType device, size_t bytes) {
  const size_t capacity = capacity_for(bytes);
  return owned(device, pool().take(device, capacity), capacity);
}

Memory runtime::reclaim(DeviceType device, size_t bytes, void* address) {
  const size_t capacity = capacity_for(bytes);
  return pool().take_again(device, capacity, address) ? owned(device, address, capacity) : Memory();
}

std::shared_ptr<Buffer> runtime::new_buffer(DeviceType device, size_t bytes, Memory memory) {
  auto buffer = std::make_shared<Buffer>();
  buffer->bytes = bytes;
  buffer->home = device;
  buffer->on(device) = memory ? std::move(memory) : allocate(device, bytes);
  return buffer;
}

size_t get_active_memory() { return read_counter(&Pool::active); }
size_t get_peak_memory() { return read_counter(&Pool::peak); }
size_t get_cache_memory() { return read_counter(&Pool::cached); }
size_t get_memory_limit() { return read_counter(&Pool::memory_limit); }
size_t set_memory_limit(size_t bytes) { return set_limit(&Pool::memory_limit, bytes); }

size_t set_cache_limit(size_t bytes) {
  caching = bytes > 0;
  return set_limit(&Pool::cache_limit, bytes);
}

size_t get_array_buffer_size(std::span<const array> arrays) {
  const std::scoped_lock guard(runtime::evaluation_lock());
  std::set<const Buffer*> seen;
  size_t bytes = 0;
  for (const array& each : arrays) {
    if (each.size() == 0) continue;
    if (!each.node()->evaluated())
      fail("get_array_buffer_size: expected evaluated arrays, got a lazy one of shape {}",
           to_string(each.shape()));
    const Buffer* buffer = each.node()->storage.buffer.get();
    if (seen.insert(buffer).second) bytes += buffer->bytes;
  }
  return bytes;
}

void reset_peak_memory() {
  const std::scoped_lock guard(pool().lock);
  pool().peak = pool().active;
}

void clear_cache() {
  const std::scoped_lock guard(pool().lock);
  pool().empty_cache();
}

}  // namespace wootz
