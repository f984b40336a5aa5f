#include "cpu/conv/depthwise_line.h"

#include "cpu/pages.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/conv/depthwise_line.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

// Enough sums to hide the latency of an FMA.
constexpr int kPixels = 8;
constexpr int64_t kPrefetchBytes = 6 << 10;

/// Adds `kTaps` neighbouring taps, and loads each input once for all of them. Of the inputs, which
/// are `step` bytes apart, only those in `inside` are read.
template <class T, int kStride, int kTaps, class V>
HWY_INLINE void add_taps(V (&sums)[kPixels], const char* input, int64_t step, uint32_t inside,
                         const LaneOf<T>* weights, int64_t channels) {
  V factors[kTaps];
  HWY_UNROLL(4)
  for (int tap = 0; tap < kTaps; ++tap) factors[tap] = load_lanes(weights + tap * channels);
  HWY_UNROLL(18)
  for (int i = 0; i < (kPixels - 1) * kStride + kTaps; ++i, input += step) {
    if (HWY_UNLIKELY((inside >> i & 1) == 0)) continue;
    const V value = load_lanes(reinterpret_cast<const T*>(input));
    HWY_UNROLL(4)
    for (int tap = 0; tap < kTaps; ++tap) {
      const int pixel = (i - tap) / kStride;
      if (i >= tap && (i - tap) % kStride == 0 && pixel < kPixels)
        sums[pixel] = hn::MulAdd(value, factors[tap], sums[pixel]);
    }
  }
}

template <int64_t kBytes>
HWY_INLINE void prefetch_run(const char* start) {
  HWY_UNROLL(16)
  for (int64_t byte = 0; byte < kBytes; byte += kCacheLine) prefetch_to_l2(start + kPrefetchBytes + byte);
}

template <class T, int kStride>
void depthwise(const conv::DepthwiseLine& line) {
  constexpr LaneTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d), kItem = sizeof(T), kRunBytes = kPixels * kLanes * kItem;
  const auto [sources, fresh, reading, output, output_step, first, end, channels] = line;
  for (int64_t x = first; x < end; x += kPixels) {
    const int64_t count = std::min<int64_t>(kPixels, end - x), left = reading.first + x * kStride;
    const int64_t reach = std::min(reading.length - left, (count - 1) * kStride + reading.taps);
    for (int64_t next = 0; next < channels; next += kLanes) {
      // The last vector overlaps the one before.
      const int64_t channel = std::min(next, channels - kLanes), progress = next * kPixels * kItem;
      prefetch_run<kRunBytes>(output + x * output_step + progress);
      for (const auto& source : sources.last(fresh))
        prefetch_run<kStride * kRunBytes>(source.input + left * reading.bytes + kStride * progress);

      hn::Vec<LaneTag<T>> sums[kPixels];
      HWY_UNROLL(8)
      for (auto& sum : sums) sum = hn::Zero(d);
      for (int64_t tap = 0, taps = 0; tap < reading.taps; tap += taps) {
        // One tap alone would spend a load on each product.
        taps = reading.taps - tap == 5 ? 3 : std::min<int64_t>(reading.taps - tap, 4);
        const auto below = [&](int64_t limit) { return (1U << std::clamp<int64_t>(limit - tap, 0, 31)) - 1; };
        const uint32_t inside = below(reach) & ~below(-left);
        for (const auto& source : sources) {
          const char* input = source.input + (left + tap) * reading.bytes + channel * kItem;
          const auto* weights = reinterpret_cast<const LaneOf<T>*>(source.weights) + tap * channels + channel;
          if (taps == 4) {
            add_taps<T, kStride, 4>(sums, input, reading.bytes, inside, weights, channels);
          } else if (taps == 3) {
            add_taps<T, kStride, 3>(sums, input, reading.bytes, inside, weights, channels);
          } else if (taps == 2) {
            add_taps<T, kStride, 2>(sums, input, reading.bytes, inside, weights, channels);
          } else {
            add_taps<T, kStride, 1>(sums, input, reading.bytes, inside, weights, channels);
          }
        }
      }
      HWY_UNROLL(8)
      for (int i = 0; i < kPixels; ++i) {
        if constexpr (std::same_as<T, bfloat16_t>) sums[i] = round_to_bfloat16(sums[i]);
        auto* to = reinterpret_cast<BitsOf<T>*>(output + (x + i) * output_step) + channel;
        if (i < count) hn::StoreU(shorten<T>(sums[i]), BitsTag<T>(), to);
      }
    }
  }
}

template <class T>
conv::DepthwiseKernel for_stride(int64_t stride) {
  return stride == 1 ? depthwise<T, 1> : depthwise<T, 2>;
}

}  // namespace

conv::DepthwiseKernel choose_depthwise_kernel(Dtype dtype, int64_t stride) {
  if (is_half(dtype))
    return dtype == float16 ? for_stride<float16_t>(stride) : for_stride<bfloat16_t>(stride);
  return dtype == float64 ? for_stride<double>(stride) : for_stride<float>(stride);
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_depthwise_kernel);
conv::DepthwiseKernel conv::depthwise_kernel(Dtype dtype, int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(choose_depthwise_kernel)(dtype, stride);
}

}  // namespace wootz::cpu
#endif
