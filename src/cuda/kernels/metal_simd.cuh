// What Metal's threads do together: barriers, SIMD groups, quads and atomics.
//
// A SIMD group is a warp. Its functions work on the threads that are active: those that took the same
// branches.

#pragma once

#include "metal_math.cuh"

namespace wootz {

constexpr u32 kAllLanes = ~0U;

__forceinline__ u32 lane() {
  u32 number;
  asm("mov.u32 %0, %%laneid;" : "=r"(number));
  return number;
}

#if WOOTZ_TRACKS_LANES
/// The lanes that took the same branches as this one. Some may have ended, and no vote waits for those.
/// It is 0 where they are not known.
__forceinline__ u32& companions() {
  __shared__ u32 of_thread[1024];
  return of_thread[threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)];
}
__forceinline__ void start_together() { companions() = kAllLanes; }
__forceinline__ u32 active_lanes() {
  return companions() != 0 ? __ballot_sync(companions(), true) : __activemask();
}

/// Lives through one statement that branches or jumps. Each thread that comes to it says which branch
/// it enters, at each turn if it is a loop, and at last that it enters none.
class Fork {
 public:
  __forceinline__ void enter(int branch) {
    if (before_ != 0) companions() = inside_ = __match_any_sync(inside_, branch);
  }
  /// A thread that jumps out of the statement does not come here.
  __forceinline__ void join() { joined_ = true; }
  __forceinline__ ~Fork() {
    enter(0);
    if (before_ != 0) companions() = __ballot_sync(before_, joined_);
  }

 private:
  const u32 before_ = companions();
  u32 inside_ = before_;
  bool joined_ = false;
};

/// Lives through a function, after which its caller's threads are together again.
struct Frame {
  __forceinline__ ~Frame() { companions() = before; }
  const u32 before = companions();
};

/// Until it ends, the active threads are those that the GPU happens to run together.
class Guess {
 public:
  __forceinline__ Guess() { companions() = 0; }
  __forceinline__ void end() {
    companions() = before_;
    ended_ = true;
  }
  __forceinline__ ~Guess() {
    if (!ended_) end();
  }

 private:
  const u32 before_ = companions();
  bool ended_ = false;
};
#else
__forceinline__ void start_together() {}
__forceinline__ u32 active_lanes() { return __activemask(); }
#endif

template <class T>
__forceinline__ T shuffled(u32 lanes, T value, u32 source) {
  u32 words[(sizeof(T) + 3) / 4]{};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (u32& word : words) word = __shfl_sync(lanes, word, source);
  memcpy(&value, words, sizeof(T));
  return value;
}

/// Of the `kWidth` lanes around this one, the value of number `source`. An inactive one gives zero.
template <u32 kWidth, class T>
__forceinline__ T value_in(T value, u32 source) {
  const u32 active = active_lanes(), from = lane() & ~(kWidth - 1) | source & (kWidth - 1);
  const T got = shuffled(active, value, from);
  return active >> from & 1 ? got : T{};
}

/// The bits of `lanes` that belong to this thread's group, from bit 0 on.
template <u32 kWidth>
__forceinline__ u32 own_bits(u32 lanes) {
  return lanes >> (lane() & ~(kWidth - 1)) & kAllLanes >> (32 - kWidth);
}

enum class Over { All, Inclusive, Exclusive };

/// Combines the active lanes of the group, or those up to this one.
template <u32 kWidth, Over kOver, class T, class Combine>
__forceinline__ T combined(T value, T identity, Combine combine) {
  const u32 active = active_lanes(), own = lane(), place = own % kWidth;
  if (active == kAllLanes) {
#pragma unroll
    for (u32 step = 1; step < kWidth; step *= 2) {
      const T other = shuffled(kAllLanes, value, kOver == Over::All ? own ^ step : own - step);
      if (kOver == Over::All || place >= step) value = combine(other, value);
    }
    if (kOver != Over::Exclusive) return value;
    value = shuffled(kAllLanes, value, own - 1);
    return place == 0 ? identity : value;
  }
  const u32 first = own - place;
  const u32 end = kOver == Over::All ? first + kWidth : own + (kOver == Over::Inclusive);
  T total = identity;
#pragma unroll 1
  for (u32 rest = active; rest != 0; rest &= rest - 1) {
    const u32 source = __ffs(rest) - 1;
    const T other = shuffled(active, value, source);
    if (source >= first && source < end) total = combine(total, other);
  }
  return total;
}

/// Replaces a value of any size up to 8 bytes by `next` of it, and returns the old one.
template <class T, class Next>
__forceinline__ T updated(T* place, Next next) {
  using Bits = conditional_t<sizeof(T) == 8, u64, u32>;
  const u32 byte = reinterpret_cast<u64>(place) % sizeof(Bits);
  Bits* const word = reinterpret_cast<Bits*>(reinterpret_cast<char*>(place) - byte);
  const Bits field = ~Bits(0) >> (kBits<Bits> - kBits<T>) << 8 * byte;
  Bits seen = *static_cast<volatile Bits*>(word);
  while (true) {
    Bits bits = seen >> 8 * byte;
    T old;
    memcpy(&old, &bits, sizeof(T));
    const T replacement = next(old);
    memcpy(&bits, &replacement, sizeof(T));
    const Bits wanted = seen & ~field | bits << 8 * byte & field;
    const Bits found = wanted == seen ? seen : atomicCAS(word, seen, wanted);
    if (found == seen) return old;
    seen = found;
  }
}

}  // namespace wootz

namespace wootz_metal::metal {

enum class mem_flags { mem_none = 0, mem_device = 1, mem_threadgroup = 2, mem_texture = 4 };
constexpr mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }

/// Threads that have returned, or that the grid leaves out, are not waited for.
__forceinline__ void threadgroup_barrier(mem_flags) { __syncthreads(); }
__forceinline__ void simdgroup_barrier(mem_flags) { __syncwarp(wootz::active_lanes()); }

template <class Bits, u32 kWidth>
struct basic_vote {
  using vote_t = Bits;
  constexpr explicit basic_vote(Bits bits = 0) : bits(bits) {}
  constexpr explicit operator Bits() const { return bits; }
  constexpr bool all() const { return bits == wootz::kAllLanes >> (32 - kWidth); }
  constexpr bool any() const { return bits != 0; }
  Bits bits;
};
using simd_vote = basic_vote<ulong, 32>;
using quad_vote = basic_vote<ushort, 4>;

// clang-format off
// Halves are combined as floats, and rounded once.
#define WOOTZ_COMBINATION(name, width, over, identity, value)                                           \
  __forceinline__ auto name(wootz::Numeric auto a) {                                                    \
    return wootz::by_lane([]<class Given>(Given given) {                                                \
      using T = conditional_t<wootz::Half<Given>, float, Given>;                                        \
      return Given(wootz::combined<width, wootz::Over::over>(T(given), T(identity),                     \
                                                             [](T x, T y) { return T(value); }));       \
    }, a);                                                                                              \
  }
#define WOOTZ_SHUFFLE(name, width, source)                                                              \
  template <class T> __forceinline__ T name(T value, ushort n) {                                        \
    const u32 own = wootz::lane() % width;                                                              \
    return wootz::value_in<width>(value, source);                                                       \
  }
#define WOOTZ_FILLING_SHUFFLE(name, width, sign)                                                        \
  template <class T> __forceinline__ T name(T value, T filling, ushort n, ushort modulo = width) {      \
    const u32 own = wootz::lane() % width, place = own % modulo sign n;                                 \
    const u32 source = own - own % modulo + place % modulo;                                             \
    const T inside = wootz::value_in<width>(value, source), outside = wootz::value_in<width>(filling, source); \
    return place < modulo ? inside : outside;                                                           \
  }
#define WOOTZ_GROUP(group, width)                                                                       \
  WOOTZ_COMBINATION(group##_sum, width, All, 0, x + y)                                                  \
  WOOTZ_COMBINATION(group##_product, width, All, 1, x * y)                                              \
  WOOTZ_COMBINATION(group##_max, width, All, given, max(x, y))                                          \
  WOOTZ_COMBINATION(group##_min, width, All, given, min(x, y))                                          \
  WOOTZ_COMBINATION(group##_and, width, All, given, x & y)                                              \
  WOOTZ_COMBINATION(group##_or, width, All, 0, x | y)                                                   \
  WOOTZ_COMBINATION(group##_xor, width, All, 0, x ^ y)                                                  \
  WOOTZ_COMBINATION(group##_prefix_inclusive_sum, width, Inclusive, 0, x + y)                           \
  WOOTZ_COMBINATION(group##_prefix_exclusive_sum, width, Exclusive, 0, x + y)                           \
  WOOTZ_COMBINATION(group##_prefix_inclusive_product, width, Inclusive, 1, x * y)                       \
  WOOTZ_COMBINATION(group##_prefix_exclusive_product, width, Exclusive, 1, x * y)                       \
  WOOTZ_SHUFFLE(group##_shuffle, width, n)                                                              \
  WOOTZ_SHUFFLE(group##_broadcast, width, n)                                                            \
  WOOTZ_SHUFFLE(group##_shuffle_xor, width, own ^ n)                                                    \
  WOOTZ_SHUFFLE(group##_shuffle_down, width, own + n < width ? own + n : own)                           \
  WOOTZ_SHUFFLE(group##_shuffle_up, width, own >= n ? own - n : own)                                    \
  WOOTZ_SHUFFLE(group##_shuffle_rotate_down, width, own + n)                                            \
  WOOTZ_SHUFFLE(group##_shuffle_rotate_up, width, own - n)                                              \
  WOOTZ_FILLING_SHUFFLE(group##_shuffle_and_fill_down, width, +)                                        \
  WOOTZ_FILLING_SHUFFLE(group##_shuffle_and_fill_up, width, -)                                          \
  __forceinline__ group##_vote group##_ballot(bool holds) {                                             \
    return group##_vote(wootz::own_bits<width>(__ballot_sync(wootz::active_lanes(), holds)));                  \
  }                                                                                                     \
  __forceinline__ group##_vote group##_active_threads_mask() { return group##_ballot(true); }           \
  __forceinline__ bool group##_any(bool holds) { return group##_ballot(holds).any(); }                  \
  __forceinline__ bool group##_all(bool holds) { return !group##_any(!holds); }                         \
  __forceinline__ bool group##_is_first() {                                                             \
    return __ffs(group##_ballot(true).bits) - 1 == wootz::lane() % width;                               \
  }                                                                                                     \
  template <class T> __forceinline__ T group##_broadcast_first(T value) {                               \
    return wootz::value_in<width>(value, __ffs(group##_ballot(true).bits) - 1);                         \
  }
WOOTZ_GROUP(simd, 32)
WOOTZ_GROUP(quad, 4)
// clang-format on

/// Metal's atomics are all relaxed, and only its fences order memory.
enum memory_order { memory_order_relaxed, memory_order_seq_cst };
enum thread_scope {
  thread_scope_thread,
  thread_scope_simdgroup,
  thread_scope_threadgroup,
  thread_scope_device
};
__forceinline__ void atomic_thread_fence(mem_flags, memory_order, thread_scope = thread_scope_device) {
  __threadfence();
}

template <class T>
struct atomic {
  using value_type = T;
  /// Where `object` is, volatile or not.
  static __forceinline__ T* at(const volatile atomic* object) { return const_cast<T*>(&object->value); }
  T value;
};
using atomic_bool = atomic<bool>;
using atomic_int = atomic<int>;
using atomic_uint = atomic<uint>;
using atomic_ulong = atomic<ulong>;
using atomic_float = atomic<float>;

template <class T>
__forceinline__ T atomic_load_explicit(const volatile atomic<T>* object, memory_order) {
  using Bits = decltype(Word<sizeof(T)>::bits);
  return as_type<T>(Bits(*reinterpret_cast<const volatile Bits*>(object)));
}

template <class T>
__forceinline__ void atomic_store_explicit(volatile atomic<T>* object, typename atomic<T>::value_type value,
                                           memory_order) {
  using Bits = decltype(Word<sizeof(T)>::bits);
  *reinterpret_cast<volatile Bits*>(object) = as_type<Bits>(value);
}

template <class T>
__forceinline__ bool atomic_compare_exchange_weak_explicit(volatile atomic<T>* object, T* expected,
                                                           typename atomic<T>::value_type value, memory_order,
                                                           memory_order) {
  using Bits = decltype(Word<sizeof(T)>::bits);
  const Bits wanted = as_type<Bits>(*expected);
  *expected =
      wootz::updated(atomic<T>::at(object), [&](T x) { return as_type<Bits>(x) == wanted ? value : x; });
  return as_type<Bits>(*expected) == wanted;
}

// clang-format off
// One instruction where CUDA has it for the type, and else a loop.
#define WOOTZ_ATOMIC(name, instruction, value)                                                           \
  template <class T>                                                                                     \
  __forceinline__ T atomic_##name##_explicit(volatile atomic<T>* object, typename atomic<T>::value_type y, \
                                             memory_order) {                                             \
    T* const place = atomic<T>::at(object);                                                              \
    if constexpr (requires { instruction; }) return instruction;                                         \
    else return wootz::updated(place, [&](T x) { return T(value); });                                    \
  }
WOOTZ_ATOMIC(exchange, atomicExch(place, y), y)
WOOTZ_ATOMIC(fetch_add, atomicAdd(place, y), x + y)
WOOTZ_ATOMIC(fetch_sub, atomicAdd(place, T(-y)), x - y)
WOOTZ_ATOMIC(fetch_max, atomicMax(place, y), max(x, y)) WOOTZ_ATOMIC(max, atomicMax(place, y), max(x, y))
WOOTZ_ATOMIC(fetch_min, atomicMin(place, y), min(x, y)) WOOTZ_ATOMIC(min, atomicMin(place, y), min(x, y))
WOOTZ_ATOMIC(fetch_and, atomicAnd(place, y), x & y)
WOOTZ_ATOMIC(fetch_or, atomicOr(place, y), x | y)
WOOTZ_ATOMIC(fetch_xor, atomicXor(place, y), x ^ y)
// clang-format on

}  // namespace wootz_metal::metal
