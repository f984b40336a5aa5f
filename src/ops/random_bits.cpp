// Keys, and the words that they give.

#include <bit>
#include <random>

#include "kernel/threefry.h"
#include "ops/families.h"
#include "wootz/random.h"

namespace wootz::random {
namespace {

// Keys and counters are pairs of words in one uint64, with the first in its low half.

uint64_t block_of(uint64_t key, uint32_t a, uint32_t b) {
  const auto [k0, k1] = std::bit_cast<std::array<uint32_t, 2>>(key);
  const uint32_t schedule[] = {k0, k1, k0 ^ k1 ^ threefry::kParity};
  a += k0, b += k1;
  for (uint32_t set = 1; set <= threefry::kSets; ++set) {
    for (const int rotation : threefry::kRotations[(set - 1) % 2]) a += b, b = std::rotl(b, rotation) ^ a;
    a += schedule[set % 3], b += schedule[(set + 1) % 3] + set;
  }
  return a | uint64_t{b} << 32;
}

array word(uint64_t value) { return {value, uint64}; }

/// Made of constants, so that it reaches a kernel as arguments and is never uploaded.
array unpacked(uint64_t key) {
  return where(ops::iota(2, {}), array(key >> 32, uint32), array(key & UINT32_MAX, uint32));
}

array packed(const array& key, Where s) {
  const array wide = astype(key, uint64, s);
  return reshape(bitwise_or(ops::slice_axis(wide, 0, 0, 1, s),
                            left_shift(ops::slice_axis(wide, 0, 1, 2, s), word(32), s), s),
                 {}, s);
}

void check_key(std::string_view op, const array& key) {
  if (key.dtype() != uint32 || key.shape() != Shape{2})
    fail("{}: expected a key of 2 uint32 words, got {} of shape {}", op, key.dtype(), to_string(key.shape()));
}

uint64_t entropy() {
  std::random_device source;
  return source() | uint64_t{source()} << 32;
}

/// While the host knows a thread's key it splits it itself, which saves each draw a kernel or two.
thread_local std::variant<uint64_t, array> own_key = entropy();

array next_key(Where s) {
  if (auto* known = std::get_if<uint64_t>(&own_key)) {
    const uint64_t first = block_of(*known, 0, 2);
    const uint64_t second = block_of(*known, 1, 3);
    *known = (first & UINT32_MAX) | second << 32;
    return word(first >> 32 | (second >> 32) << 32);
  }
  const std::vector<array> keys =
      wootz::split(flatten(split(std::get<array>(own_key), 2, s), 0, -1, s), 2, 0, s);
  own_key = keys[0];
  return packed(keys[1], s);
}

}  // namespace

array key(uint64_t seed) { return unpacked(std::rotl(seed, 32)); }
void seed(uint64_t seed) { own_key = std::rotl(seed, 32); }

array state() {
  const auto* known = std::get_if<uint64_t>(&own_key);
  return known != nullptr ? unpacked(*known) : std::get<array>(own_key);
}

void set_state(const array& key) {
  check_key("random.state", key);
  own_key = key;
}

array split(const array& key, int64_t count, Where s) { return bits({count, 2}, key, s); }

array bits(const Shape& shape, Key key, Where s) {
  if (key) check_key("random", *key);
  const auto count = static_cast<uint64_t>(checked_element_count("random", shape));
  // Block i has the counter (i, i + half), and its words go to those two places. Each place asks for
  // its block itself, so that nothing is stored. A GPU's thread takes both places (cuda/sharing.h).
  const uint64_t half = (count + 1) / 2;
  const Dtype narrow = count <= UINT32_MAX ? uint32 : uint64;
  const array place = astype(ops::iota(static_cast<int64_t>(count), s), narrow, s), middle(half, narrow);
  const array is_first = less(place, middle, s);
  // In the first half the difference wraps.
  const array number = minimum(place, subtract(place, middle, s), s), wide = astype(number, uint64, s);
  array counter = add(multiply(wide, word(1 + (uint64_t{1} << 32)), s), word(half << 32), s);
  if (count % 2 == 1) counter = where(equal(number, array(half - 1, narrow), s), wide, counter, s);
  const array block = ops::apply(
      Op::Threefry, uint64, {(key ? packed(*key, s) : next_key(s)).node(), counter.node()}, to_stream(s));
  return reshape(astype(where(is_first, block, right_shift(block, word(32), s), s), uint32, s), shape, s);
}

}  // namespace wootz::random
