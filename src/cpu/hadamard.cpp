#include "core/dtype.h"
#include "core/util.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"
#include "kernel/families/quantize.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/hadamard.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

/// The butterflies between elements `apart` and up to `kWays / 2` times that apart, a vector or more.
template <int kWays, class Sum>
HWY_INLINE void across_vectors(Sum* values, int64_t count, int64_t apart) {
  constexpr hn::ScalableTag<Sum> d;
  for (Sum* run = values; run < values + count; run += kWays * apart) {
    for (Sum* at = run; at < run + apart; at += hn::MaxLanes(d)) {
      hn::Vec<decltype(d)> v[kWays];
      HWY_UNROLL(8)
      for (int i = 0; i < kWays; ++i) v[i] = hn::Load(d, at + i * apart);
      HWY_UNROLL(3)
      for (int bit = 1; bit < kWays; bit *= 2) {
        HWY_UNROLL(8)
        for (int i = 0; i < kWays; ++i) {
          if ((i & bit) != 0) continue;
          const auto sum = hn::Add(v[i], v[i + bit]);
          v[i + bit] = hn::Sub(v[i], v[i + bit]);
          v[i] = sum;
        }
      }
      HWY_UNROLL(8)
      for (int i = 0; i < kWays; ++i) hn::Store(v[i], d, at + i * apart);
    }
  }
}

/// Transforms `count` elements, which are whole rows and fit L1.
template <class In, class Out>
void transform(char* target, const char* source, int64_t count, int64_t length, double scale) {
  using Sum = LaneOf<In>;
  constexpr hn::ScalableTag<Sum> d;
  constexpr hn::RebindToUnsigned<decltype(d)> du;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  HWY_ALIGN Sum values[family::Hadamard::kMostRowBytes / sizeof(Sum)];
  const auto* from = reinterpret_cast<const In*>(source);
  for (int64_t i = 0; i < count; i += kLanes) {
    auto v = i + kLanes <= count ? load_lanes(from + i) : load_lanes(from + i, count - i);
    HWY_UNROLL(4)
    for (int bit = 1; bit < kLanes; bit *= 2) {
      if (bit >= length) break;
      const auto partner =
          hn::TableLookupLanes(v, hn::IndicesFromVec(d, hn::Xor(hn::Iota(du, 0), hn::Set(du, bit))));
      const auto second = hn::RebindMask(d, hn::TestBit(hn::Iota(du, 0), hn::Set(du, bit)));
      v = hn::MulAdd(v, hn::IfThenElse(second, hn::Set(d, -1), hn::Set(d, 1)), partner);
    }
    hn::Store(v, d, values + i);
  }
  int64_t apart = kLanes;
  for (; 8 * apart <= length; apart *= 8) across_vectors<8>(values, count, apart);
  if (4 * apart == length) across_vectors<4>(values, count, apart);
  if (2 * apart == length) across_vectors<2>(values, count, apart);
  auto* to = reinterpret_cast<BitsOf<Out>*>(target);
  for (int64_t i = 0; i < count; i += kLanes) {
    auto v = hn::Mul(hn::Load(d, values + i), hn::Set(d, static_cast<Sum>(scale)));
    if constexpr (std::same_as<Out, bfloat16_t>) v = round_to_bfloat16(v);
    i + kLanes <= count ? hn::StoreU(shorten<Out>(v), BitsTag<Out>(), to + i)
                        : hn::StoreN(shorten<Out>(v), BitsTag<Out>(), to + i, count - i);
  }
}

template <class Half>
auto half_transform(Dtype out) {
  return out == float32 ? transform<Half, float> : transform<Half, Half>;
}

}  // namespace

auto choose_transform(Dtype in, Dtype out) {
  if (is_half(in)) return in == float16 ? half_transform<float16_t>(out) : half_transform<bfloat16_t>(out);
  return in == float64 ? transform<double, double> : transform<float, float>;
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_transform);

namespace {

class Hadamard final : public CpuKernel {
 public:
  Hadamard(const family::Hadamard& family, const CallKernel& call)
      : in_(call.inputs[0]),
        out_(call.outputs[0]),
        scale_(family.scale),
        transform_(HWY_DYNAMIC_DISPATCH(choose_transform)(in_.dtype, out_.dtype)) {}

  std::string listing() const override { return "  butterflies on rows in L1\n"; }

  void run(const Arguments& arguments) const override {
    constexpr int64_t kPerTask = 1 << 15;
    const auto item = [](Dtype dtype) { return static_cast<int64_t>(size_of(dtype)); };
    const int64_t count = element_count(in_.shape), length = in_.shape.back();
    const int64_t at_once = std::max(length, family::Hadamard::kMostRowBytes / 4 / item(widened(in_.dtype)));
    parallel_for(ceil_div(count, kPerTask), [&](int64_t task) {
      for (int64_t i = task * kPerTask; i < std::min(count, (task + 1) * kPerTask); i += at_once) {
        transform_(arguments.buffers[out_.buffer] + i * item(out_.dtype),
                   arguments.buffers[in_.buffer] + (in_.layout.offset + i) * item(in_.dtype),
                   std::min(at_once, count - i), length, scale_);
      }
    });
  }

 private:
  Tensor in_, out_;
  double scale_;
  void (*transform_)(char* to, const char* from, int64_t count, int64_t length, double scale);
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const family::Hadamard& family, const CallKernel& call) {
  return std::make_unique<Hadamard>(family, call);
}

}  // namespace wootz::cpu
#endif
