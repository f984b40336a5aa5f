#include "kernel/families/scatter.h"

#include "core/dtype.h"
#include "core/util.h"
#include "cpu/indexing/picker.h"
#include "cpu/kernels.h"
#include "cpu/pages.h"
#include "cpu/threads.h"
#include "kernel/picks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/indexing/scatter.cpp"
#include <hwy/foreach_target.h>
//
#include "cpu/machine/step-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {

using Mode = family::Scatter::Mode;

template <Mode kMode, class T>
HWY_INLINE T combine_elements(T old, T value) {
  if constexpr (kMode == Mode::Assign) return value;
  if constexpr (kMode == Mode::Add) return old + value;
  if constexpr (kMode == Mode::Multiply) return old * value;
  if constexpr (kMode == Mode::Min) return value < old || value != value ? value : old;
  if constexpr (kMode == Mode::Max) return value > old || value != value ? value : old;
}

template <Mode kMode, class V>
HWY_INLINE V combine_vectors(V old, V value) {
  if constexpr (kMode == Mode::Assign) return value;
  if constexpr (kMode == Mode::Add) return hn::Add(old, value);
  if constexpr (kMode == Mode::Multiply) return hn::Mul(old, value);
  if constexpr (kMode >= Mode::Min) return extreme<kMode == Mode::Max>(old, value);
}

template <Mode kMode, class T>
void update_picks(const Picker& picker, char* target, const int64_t* to, const char* source,
                  const int64_t* from, int64_t count) {
  // Picks are far apart, so each is asked for this many before its turn.
  constexpr int64_t kAhead = 16;
  auto* out = reinterpret_cast<T*>(target);
  const auto* values = reinterpret_cast<const T*>(source);
  const int64_t run = picker.run, out_step = picker.run_stride, step = picker.beside_stride;
  if (run == 1) {
    for (int64_t i = 0; i < count; ++i) {
      __builtin_prefetch(out + to[std::min(i + kAhead, count - 1)]);
      out[to[i]] = combine_elements<kMode>(out[to[i]], values[from[i]]);
    }
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    T* line = out + to[i];
    const T* given = values + from[i];
    int64_t j = 0;
    if constexpr (std::is_arithmetic_v<T>) {
      const Tag<T> d;
      const T* later = out + to[std::min(i + std::max(kAhead * kLanes<T> / run, int64_t{1}), count - 1)];
      for (; out_step == 1 && (step == 0 || step == 1) && j + kLanes<T> <= run; j += kLanes<T>) {
        prefetch_to_l2(later + j);
        const Vec<T> value = step == 0 ? hn::Set(d, *given) : hn::LoadU(d, given + j);
        hn::StoreU(combine_vectors<kMode>(hn::LoadU(d, line + j), value), d, line + j);
      }
    }
    for (; j < run; ++j) line[j * out_step] = combine_elements<kMode>(line[j * out_step], given[j * step]);
  }
}

}  // namespace

auto choose_update(Mode mode, Dtype dtype) {
  if (mode == Mode::Assign)
    return with_word_type(size_of(dtype), []<class T>(T) { return &update_picks<Mode::Assign, T>; });
  if (dtype == complex64)
    return mode == Mode::Add ? &update_picks<Mode::Add, complex64_t>
                             : &update_picks<Mode::Multiply, complex64_t>;
  return with_lane_type(dtype, [&]<class T>(T) {
    using Wrapping = std::conditional_t<hwy::IsFloat<T>(), T, hwy::MakeUnsigned<T>>;
    return mode == Mode::Add        ? &update_picks<Mode::Add, Wrapping>
           : mode == Mode::Multiply ? &update_picks<Mode::Multiply, Wrapping>
           : mode == Mode::Min      ? &update_picks<Mode::Min, T>
                                    : &update_picks<Mode::Max, T>;
  });
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {
namespace {

HWY_EXPORT(choose_update);

Picker picker_for(const family::Scatter& family, const CallKernel& call) {
  Layout values = call.inputs[1].layout;
  GatherKernel picks =
      describe_picks(call.inputs[1].shape, call.outputs[0], std::span(call.inputs).subspan(2), family.axes,
                     family.position, std::array{&values.strides});
  return {family.name(), std::move(picks), std::move(values)};
}

/// Every thread walks all the picks in order, and makes those that land in its share of the cache
/// lines. So each element gets its values in the same order, however many threads there are.
class Scatter final : public CpuKernel {
 public:
  Scatter(const family::Scatter& family, const CallKernel& call)
      : picker_(picker_for(family, call)),
        update_(HWY_DYNAMIC_DISPATCH(choose_update)(family.mode, call.outputs[0].dtype)),
        values_(call.inputs[1].buffer),
        out_(call.outputs[0].buffer) {
    // Short picks are worth sharing only if they miss the cache, and only among a few.
    constexpr int64_t kBytesPerShare = 1 << 17, kCachedBytes = 8 << 20, kSharesOfShortPicks = 4;
    const auto item = static_cast<int64_t>(size_of(call.outputs[0].dtype));
    const int64_t most = picker_.run * item >= 2 * kCacheLine                         ? thread_count()
                         : element_count(call.outputs[0].shape) * item > kCachedBytes ? kSharesOfShortPicks
                                                                                      : 1;
    shares_ = std::clamp<int64_t>(picker_.count() * picker_.run * item / kBytesPerShare, 1,
                                  std::min<int64_t>(most, thread_count()));
  }

  void run(const Arguments& arguments) const override {
    constexpr int64_t kChecksPerTask = 64 * Picker::kBatch;
    const int64_t count = picker_.count();
    const auto in_batches = [&](int64_t first, int64_t last, auto use) {
      int64_t to[Picker::kBatch];
      for (; first < last; first += Picker::kBatch) {
        picker_.locate(arguments, first, std::min(Picker::kBatch, last - first), to);
        use(first, std::min(Picker::kBatch, last - first), to);
      }
    };
    // The output may be the base's own buffer, which a bad index must leave as it was.
    parallel_for(ceil_div(count, kChecksPerTask), [&](int64_t task) {
      in_batches(task * kChecksPerTask, std::min(count, (task + 1) * kChecksPerTask), [](auto...) {});
    });
    parallel_for(shares_, [&](int64_t share) {
      in_batches(0, count, [&](int64_t first, int64_t batch, int64_t* to) {
        int64_t from[Picker::kBatch];
        picker_.locate_beside(first, batch, from);
        if (shares_ > 1) batch = keep_share(share, to, from, batch);
        update_(picker_, arguments.buffers[out_], to, arguments.buffers[values_], from, batch);
      });
    });
  }

  std::string listing() const override { return picker_.listing(); }

 private:
  int64_t keep_share(int64_t share, int64_t* to, int64_t* from, int64_t count) const {
    // 2^32 over the golden ratio spreads any regular pattern of lines evenly.
    constexpr uint32_t kSpread = 0x9E3779B9;
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      const uint32_t hash = static_cast<uint32_t>(to[i] >> 6) * kSpread;
      to[kept] = to[i];
      from[kept] = from[i];
      kept += hash * shares_ >> 32 == share ? 1 : 0;
    }
    return kept;
  }

  Picker picker_;
  void (*update_)(const Picker&, char*, const int64_t*, const char*, const int64_t*, int64_t);
  int values_, out_;
  int64_t shares_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const family::Scatter& family, const CallKernel& call) {
  return std::make_unique<Scatter>(family, call);
}

}  // namespace wootz::cpu
#endif
