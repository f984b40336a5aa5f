// What happens to a tile of scores between attention's products.

#if defined(WOOTZ_CPU_ATTENTION_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WOOTZ_CPU_ATTENTION_SOFTMAX_INL_H
#undef WOOTZ_CPU_ATTENTION_SOFTMAX_INL_H
#else
#define WOOTZ_CPU_ATTENTION_SOFTMAX_INL_H
#endif

#include "cpu/attention/microkernels.h"
#include "cpu/lanes-inl.h"
#include "cpu/machine/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {

template <class Sum>
struct TileSoftmax {
  using V = Vec<Sum>;
  using Kernels = attention::Microkernels<Sum>;
  static constexpr Tag<Sum> d{};
  static constexpr int64_t kStep = kLanes<Sum>, kPitch = attention::kTileRows;

  static HWY_INLINE V hidden() { return hn::Neg(hn::Inf(d)); }

  /// exp of an x that is not positive, but 0 well before subnormals, which are slow to multiply.
  static HWY_INLINE V weight(V x) {
    V n;
    const V fraction = Math<Sum>::reduce_exp(x, n);
    const V power = Math<Sum>::power_of_two(n);
    return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, sizeof(Sum) == 4 ? -80 : -690)),
                              hn::MulAdd(fraction, power, power));
  }

  /// `read(i, count)` gives the biases from the i-th on, with zeros after `count`.
  template <class Read>
  static HWY_INLINE void read_mask(Sum* to, int64_t count, attention::Coverage& coverage, Read read) {
    for (int64_t i = 0; i < count; i += kStep) {
      const V biases = read(i, count - i);
      const auto inside = hn::FirstN(d, count - i);
      hn::Store(biases, d, to + i);
      coverage.hidden &= hn::AllFalse(d, hn::AndNot(hn::Eq(biases, hidden()), inside));
      coverage.clear &= hn::AllFalse(d, hn::AndNot(hn::Eq(biases, hn::Zero(d)), inside));
    }
  }

  static void read_flags(Sum* to, const char* from, int64_t count, attention::Coverage& coverage) {
    read_mask(to, count, coverage, [from](int64_t i, int64_t left) HWY_ATTR {
      const hn::RebindToUnsigned<Tag<Sum>> du;
      const auto flags =
          hn::LoadN(hn::Rebind<uint8_t, Tag<Sum>>(), reinterpret_cast<const uint8_t*>(from) + i, left);
      return hn::IfThenElseZero(hn::RebindMask(d, hn::Eq(hn::PromoteTo(du, flags), hn::Zero(du))), hidden());
    });
  }

  template <class T>
  static void read_biases(Sum* to, const char* from, int64_t count, attention::Coverage& coverage) {
    read_mask(to, count, coverage, [from](int64_t i, int64_t left) HWY_ATTR {
      return load_lanes(reinterpret_cast<const T*>(from) + i, left);
    });
  }

  static void add_biases(Sum* scores, const Sum* biases, int64_t rows, int64_t columns, Sum scale) {
    for (int64_t row = 0; row < rows; ++row, scores += kPitch, biases += kPitch) {
      for (int64_t i = 0; i < columns; i += kStep) {
        const V bias = hn::Load(d, biases + i);
        const V sum = hn::Add(hn::Mul(hn::Load(d, scores + i), hn::Set(d, scale)), bias);
        hn::Store(hn::IfThenElse(hn::Eq(bias, hidden()), bias, sum), d, scores + i);
      }
    }
  }

  static void hide_outside(Sum* scores, int64_t keys, int64_t columns, const Sum* queries, Sum lowest,
                           Sum highest) {
    for (int64_t i = 0; i < columns; i += kStep) {
      V distance = hn::Neg(hn::Load(d, queries + i));
      for (int64_t key = 0; key < keys; ++key, distance = hn::Add(distance, hn::Set(d, 1))) {
        Sum* at = scores + key * kPitch + i;
        const auto outside =
            hn::Or(hn::Lt(distance, hn::Set(d, lowest)), hn::Gt(distance, hn::Set(d, highest)));
        hn::Store(hn::IfThenElse(outside, hidden(), hn::Load(d, at)), d, at);
      }
    }
  }

  /// Replaces `count` vectors of scores by their weights, and returns the sum of those.
  static HWY_INLINE V weigh(Sum* scores, int64_t count, int64_t stride, V scale, V largest) {
    V total = hn::Zero(d);
    HWY_UNROLL(2)
    for (int64_t i = 0; i < count; ++i, scores += stride) {
      const V each = weight(hn::Sub(hn::Mul(hn::Load(d, scores), scale), largest));
      hn::Store(each, d, scores);
      total = hn::Add(total, each);
    }
    return total;
  }

  /// It may miss a NaN, whose weight is NaN anyway.
  static HWY_INLINE V highest_of(const Sum* scores, int64_t count, int64_t stride) {
    V even = hn::Load(d, scores + (count - 1) * stride), odd = even;
    for (int64_t i = 0; i + 1 < count; i += 2) {
      even = hn::Max(even, hn::Load(d, scores + i * stride));
      odd = hn::Max(odd, hn::Load(d, scores + (i + 1) * stride));
    }
    return hn::Max(even, odd);
  }

  static void weigh_columns(Sum* scores, int64_t keys, int64_t columns, Sum scale, Kernels::Running running) {
    const V factor = hn::Set(d, scale);
    for (int64_t i = 0; i < columns; i += kStep) {
      const V before = hn::Load(d, running.largest + i);
      const V largest = hn::Max(before, hn::Mul(highest_of(scores + i, keys, kPitch), factor));
      const V keep = weight(hn::Sub(before, largest));
      const V total = weigh(scores + i, keys, kPitch, factor, largest);
      hn::Store(largest, d, running.largest + i);
      hn::Store(keep, d, running.keep + i);
      hn::Store(hn::MulAdd(hn::Load(d, running.total + i), keep, total), d, running.total + i);
    }
  }

  static void weigh_rows(Sum* scores, int64_t rows, int64_t keys, Sum scale, Kernels::Running running) {
    for (int64_t row = 0; row < rows; ++row, scores += kPitch) {
      const Sum before = running.largest[row];
      const Sum largest = std::max(before, hn::ReduceMax(d, highest_of(scores, keys / kStep, kStep)) * scale);
      const Sum keep = largest == before ? 1 : std::exp(before - largest);
      const V total = weigh(scores, keys / kStep, kStep, hn::Set(d, scale), hn::Set(d, largest));
      running.largest[row] = largest;
      running.keep[row] = keep;
      running.total[row] = running.total[row] * keep + hn::ReduceSum(d, total);
    }
  }

  static void differentiate(Sum* scores, Sum* gradients, int64_t keys, int64_t columns, Sum scale,
                            Kernels::Finished rows) {
    for (int64_t i = 0; i < columns; i += kStep) {
      const V largest = hn::Load(d, rows.largest + i), factor = hn::Load(d, rows.factor + i);
      const V mean = hn::Load(d, rows.mean + i);
      HWY_UNROLL(2)
      for (int64_t at = i; at < keys * kPitch; at += kPitch) {
        // The forward pass may have summed this score in another order.
        const V below =
            Math<Sum>::at_most(hn::Sub(hn::Mul(hn::Load(d, scores + at), hn::Set(d, scale)), largest), 0);
        const V each = hn::Mul(weight(below), factor);
        hn::Store(each, d, scores + at);
        hn::Store(hn::Mul(each, hn::Sub(hn::Load(d, gradients + at), mean)), d, gradients + at);
      }
    }
  }
};

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
