#include "cpu/sort/keys.h"

#include <hwy/contrib/sort/vqsort.h>

#include "core/dtype.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/sort/keys.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/machine/step-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

using family::KeyFormat;
using hwy::uint128_t;

template <class Key>
void sort_keys(char* keys, int64_t count) {
  hwy::VQSort(reinterpret_cast<Key*>(keys), count, hwy::SortAscending());
}

template <class Key>
void distribute(const char* source, int64_t count, const char* bounds, int64_t buckets, int64_t* ends,
                char* target) {
  const auto* keys = reinterpret_cast<const Key*>(source);
  const auto* splitters = reinterpret_cast<const Key*>(bounds);
  auto* to = reinterpret_cast<Key*>(target);
  if constexpr (std::same_as<Key, uint128_t>) {
    const auto whole = [](const Key& key) { return __uint128_t{key.hi} << 64 | key.lo; };
    for (int64_t i = 0; i < count; ++i) {
      int64_t bucket = 0;
      for (int64_t b = 0; b + 1 < buckets; ++b) bucket += whole(keys[i]) >= whole(splitters[b]) ? 1 : 0;
      if (to != nullptr) to[ends[bucket]] = keys[i];
      ++ends[bucket];
    }
  } else {
    const Tag<Key> d;
    for (int64_t b = 0; b < buckets; ++b) {
      const Key low = b == 0 ? 0 : splitters[b - 1];
      if (b + 1 < buckets && splitters[b] == low) continue;
      const Vec<Key> widest = hn::Set(d, (b + 1 < buckets ? splitters[b] : 0) - low - 1);
      int64_t end = ends[b];
      for (int64_t i = 0; i < count; i += kLanes<Key>) {
        const Vec<Key> values = hn::LoadU(d, keys + i);
        auto inside = hn::Le(hn::Sub(values, hn::Set(d, low)), widest);
        if (i + kLanes<Key> > count) inside = hn::And(inside, hn::FirstN(d, count - i));
        const auto found = static_cast<int64_t>(hn::CountTrue(d, inside));
        // Compressing straight to memory is microcoded on Zen 4.
        if (to != nullptr) hn::StoreN(hn::Compress(values, inside), d, to + end, found);
        end += found;
      }
      ends[b] = end;
    }
  }
}

/// For elements that are stored as `Bits`.
template <class Bits, bool kPositions>
struct Keys {
  using Lane = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
  using Key =
      std::conditional_t<!kPositions, Lane, std::conditional_t<sizeof(Bits) == 8, uint128_t, uint64_t>>;
  using V = Vec<Lane>;
  static constexpr Tag<Lane> d{};
  static constexpr hn::Rebind<Bits, Tag<Lane>> stored{};
  static constexpr Lane kAll = std::numeric_limits<Bits>::max();

  static HWY_INLINE V key_of(V bits, const KeyFormat& format) {
    const V sign = hn::Set(d, static_cast<Lane>(format.sign));
    if (format.infinity == 0) return hn::Xor(bits, sign);
    const V magnitude = hn::AndNot(sign, bits);
    const auto is_nan = hn::Gt(magnitude, hn::Set(d, static_cast<Lane>(format.infinity)));
    // Where ties go by position, the two zeros must tie, and so must all NaNs.
    bits = hn::IfThenElse(is_nan, kPositions ? hn::Set(d, kAll >> 1) : magnitude, bits);
    if (kPositions) bits = hn::IfThenZeroElse(hn::Eq(bits, sign), bits);
    return hn::Xor(bits, hn::IfThenElse(hn::TestBit(bits, sign), hn::Set(d, kAll), sign));
  }

  static void encode(const char* elements, char* keys, int64_t count, int64_t position,
                     const KeyFormat& given) {
    const KeyFormat format = given;
    auto* to = reinterpret_cast<Lane*>(keys);
    for (int64_t i = 0; i < count; i += kLanes<Lane>) {
      const int64_t left = count - i;
      const auto bits = hn::LoadN(stored, reinterpret_cast<const Bits*>(elements) + i, left);
      V key;
      if constexpr (std::same_as<Bits, Lane>)
        key = key_of(bits, format);
      else
        key = key_of(hn::PromoteTo(d, bits), format);
      if constexpr (kPositions) {
        const V positions = hn::Iota(d, static_cast<Lane>(position + i));
        hn::StoreN(hn::InterleaveWholeLower(d, positions, key), d, to + 2 * i, 2 * left);
        if (2 * left > kLanes<Lane>)
          hn::StoreN(hn::InterleaveWholeUpper(d, positions, key), d, to + 2 * i + kLanes<Lane>,
                     2 * left - kLanes<Lane>);
      } else {
        hn::StoreN(key, d, to + i, left);
      }
    }
  }

  static void decode(const char* keys, char* results, int64_t count, int64_t position_bytes,
                     const KeyFormat& format) {
    if constexpr (std::same_as<Key, uint128_t>) {
      with_word_type(position_bytes, [&]<class T>(T) {
        for (int64_t i = 0; i < count; ++i)
          reinterpret_cast<T*>(results)[i] = static_cast<T>(reinterpret_cast<const Key*>(keys)[i].lo);
      });
    } else {
      using Result = std::conditional_t<kPositions, uint32_t, Bits>;
      const Tag<Key> dk;
      const hn::Rebind<Result, Tag<Key>> narrow;
      const Vec<Key> sign = hn::Set(dk, static_cast<Key>(format.sign));
      const Vec<Key> if_negative = format.infinity == 0 ? sign : hn::Set(dk, kAll);
      for (int64_t i = 0; i < count; i += kLanes<Key>) {
        Vec<Key> key = hn::LoadN(dk, reinterpret_cast<const Key*>(keys) + i, count - i);
        if (!kPositions)
          key = hn::Xor(key, hn::IfThenElse(hn::Eq(hn::And(key, sign), sign), sign, if_negative));
        if constexpr (std::same_as<Result, Key>)
          hn::StoreN(key, dk, reinterpret_cast<Result*>(results) + i, count - i);
        else
          hn::StoreN(hn::TruncateTo(narrow, key), narrow, reinterpret_cast<Result*>(results) + i, count - i);
      }
    }
  }

  static constexpr KeyCode kCode{sizeof(Key), encode, decode, sort_keys<Key>, distribute<Key>};
};

}  // namespace

KeyCode choose_key_code(size_t item, bool positions) {
  return with_word_type(item,
                        [&]<class T>(T) { return positions ? Keys<T, true>::kCode : Keys<T, false>::kCode; });
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_key_code);
KeyCode key_code(size_t item, bool positions) {
  return HWY_DYNAMIC_DISPATCH(choose_key_code)(item, positions);
}

}  // namespace wootz::cpu
#endif
