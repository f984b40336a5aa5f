#include "kernel/families/scatter.h"

#include <cmath>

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
  if constexpr (kMode == Mode::Min) return value < old || std::isnan(value) ? value : old;
  if constexpr (kMode == Mode::Max) return value > old || std::isnan(value) ? value : old;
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

/// Widens `low` and `high` to take in the offsets.
void widen_span(const int64_t* offsets, int64_t count, int64_t& low, int64_t& high) {
  const Tag<int64_t> d;
  auto lows = hn::Set(d, low), highs = hn::Set(d, high);
  for (int64_t i = 0; i < count; i += kLanes<int64_t>) {
    const auto some = hn::LoadNOr(hn::Set(d, offsets[0]), d, offsets + i, count - i);
    lows = hn::Min(lows, some), highs = hn::Max(highs, some);
  }
  low = hn::ReduceMin(d, lows), high = hn::ReduceMax(d, highs);
}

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
HWY_EXPORT(widen_span);

Picker picker_for(const family::Scatter& family, const CallKernel& call) {
  Layout values = call.inputs[1].layout;
  GatherKernel picks =
      describe_picks(call.inputs[1].shape, call.outputs[0], std::span(call.inputs).subspan(2), family.axes,
                     family.position, std::array{&values.strides});
  return {family.name(), std::move(picks), std::move(values)};
}

/// Where rows of picks land one after another, as along an axis, each thread takes some rows. Else
/// every thread walks all the picks in order, and makes those that land in its share of the cache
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
    shares_ = std::clamp<int64_t>(picker_.count * picker_.run * item / kBytesPerShare, 1,
                                  std::min<int64_t>(most, thread_count()));
  }

  void run(const Arguments& arguments) const override {
    constexpr int64_t kPicksPerTask = 64 * Picker::kBatch;
    const int64_t count = picker_.count;
    const int64_t per_task = picker_.row < count ? round_up(kPicksPerTask, picker_.row) : kPicksPerTask;
    const int64_t tasks = ceil_div(count, per_task);
    const auto in_batches = [&](int64_t first, int64_t last, auto use) {
      int64_t to[Picker::kBatch];
      for (last = std::min(last, count); first < last; first += Picker::kBatch) {
        picker_.locate(arguments, first, std::min(Picker::kBatch, last - first), to);
        use(first, std::min(Picker::kBatch, last - first), to);
      }
    };
    // The output may be the base's own buffer, which a bad index must leave as it was.
    std::vector<std::pair<int64_t, int64_t>> spans(tasks);
    parallel_for(tasks, [&](int64_t task) {
      int64_t low = INT64_MAX, high = INT64_MIN;
      in_batches(task * per_task, (task + 1) * per_task, [&](int64_t, int64_t batch, const int64_t* to) {
        HWY_DYNAMIC_DISPATCH(widen_span)(to, batch, low, high);
      });
      spans[task] = {low, high};
    });
    const auto overlaps = [](const auto& earlier, const auto& later) {
      return earlier.second >= later.first;
    };
    const bool by_rows = tasks >= shares_ && std::ranges::adjacent_find(spans, overlaps) == spans.end();
    parallel_for(by_rows ? tasks : shares_, [&](int64_t part) {
      in_batches(by_rows ? part * per_task : 0, by_rows ? (part + 1) * per_task : count,
                 [&](int64_t first, int64_t batch, int64_t* to) {
                   int64_t from[Picker::kBatch];
                   picker_.locate_beside(first, batch, from);
                   if (!by_rows && shares_ > 1) batch = keep_share(part, to, from, batch);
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
