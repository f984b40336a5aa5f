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

/// Without `from`, the values lie on one line from `source` on. Picks that are `far` miss the cache.
template <Mode kMode, class T>
void update_picks(const Picker& picker, char* target, const int64_t* to, const char* source,
                  const int64_t* from, int64_t count, bool far) {
  // Such a pick is asked for this many before its turn.
  constexpr int64_t kAhead = 16;
  auto* out = reinterpret_cast<T*>(target);
  const auto* values = reinterpret_cast<const T*>(source);
  const int64_t run = picker.run, out_step = picker.run_stride, step = picker.beside_stride;
  const int64_t apart = picker.beside_step();
  if (run == 1) {
    const auto each = [&](auto value_of) HWY_ATTR {
      const auto update = [&](int64_t i)
                              HWY_ATTR { out[to[i]] = combine_elements<kMode>(out[to[i]], value_of(i)); };
      int64_t i = 0;
      for (; far && i + kAhead < count; ++i) __builtin_prefetch(out + to[i + kAhead]), update(i);
      HWY_UNROLL(4)
      for (; i < count; ++i) update(i);
    };
    return from != nullptr ? each([&](int64_t i) { return values[from[i]]; })
                           : each([&](int64_t i) { return values[i * apart]; });
  }
  for (int64_t i = 0; i < count; ++i) {
    T* line = out + to[i];
    const T* given = values + (from != nullptr ? from[i] : i * apart);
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

constexpr int64_t kBytesInL2 = 512 << 10;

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
        out_(call.outputs[0].buffer),
        item_(static_cast<int64_t>(size_of(call.outputs[0].dtype))) {
    far_ = element_count(call.outputs[0].shape) * item_ > kBytesInL2;
    // Short picks are worth sharing only if they miss the cache, and only among a few.
    constexpr int64_t kBytesPerShare = 1 << 17, kCachedBytes = 8 << 20, kSharesOfShortPicks = 4;
    const int64_t most = picker_.run * item_ >= 2 * kCacheLine                         ? thread_count()
                         : element_count(call.outputs[0].shape) * item_ > kCachedBytes ? kSharesOfShortPicks
                                                                                       : 1;
    shares_ = std::clamp<int64_t>(picker_.count * picker_.run * item_ / kBytesPerShare, 1,
                                  std::min<int64_t>(most, thread_count()));
  }

  void run(const Arguments& arguments) const override {
    constexpr int64_t kPicksPerTask = 1 << 14;
    const int64_t count = picker_.count, row = picker_.row;
    const int64_t per_task = round_up(kPicksPerTask, row), tasks = ceil_div(count, per_task);
    // The output may be the base's own buffer, which a bad index must leave as it was.
    std::vector<Reach> spans(tasks);
    parallel_for(tasks, [&](int64_t task) {
      spans[task] =
          picker_.check(arguments, task * per_task / row, std::min(count, (task + 1) * per_task) / row);
    });
    const auto overlaps = [](const Reach& earlier, const Reach& later) {
      return earlier.highest >= later.lowest;
    };
    if (tasks >= shares_ && std::ranges::adjacent_find(spans, overlaps) == spans.end()) {
      parallel_for(tasks, [&](int64_t task) {
        // Picks that touch most lines of a short span get those faster in the order of memory.
        const auto [lowest, highest] = spans[task];
        const int64_t bytes = (highest - lowest) * item_;
        const bool dense = bytes <= std::min(kBytesInL2, per_task * kCacheLine / 4);
        for (int64_t at = 0; far_ && dense && at < bytes; at += kCacheLine)
          prefetch_to_l2(arguments.buffers[out_] + lowest * item_ + at);
        update(arguments, task * per_task, std::min(count, (task + 1) * per_task), -1, far_ && !dense);
      });
    } else {
      parallel_for(shares_,
                   [&](int64_t share) { update(arguments, 0, count, shares_ > 1 ? share : -1, far_); });
    }
  }

  std::string listing() const override { return picker_.listing(); }

 private:
  /// Makes the picks from `first` to before `last`: those in one share, or all if that is -1.
  void update(const Arguments& arguments, int64_t first, int64_t last, int64_t share, bool far) const {
    for (; first < last; first += Picker::kBatch) {
      Picker::Offsets to, from;
      int64_t batch = std::min(Picker::kBatch, last - first);
      picker_.locate(arguments, first, batch, to);
      const std::optional<int64_t> line = share < 0 ? picker_.line_beside(first, batch) : std::nullopt;
      if (!line) picker_.locate_beside(first, batch, from);
      if (share >= 0) batch = keep_share(share, to, from, batch);
      update_(picker_, arguments.buffers[out_], to, arguments.buffers[values_] + line.value_or(0) * item_,
              line ? nullptr : from, batch, far);
    }
  }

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
  void (*update_)(const Picker&, char*, const int64_t*, const char*, const int64_t*, int64_t, bool);
  int values_, out_;
  int64_t item_;
  bool far_;
  int64_t shares_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const family::Scatter& family, const CallKernel& call) {
  return std::make_unique<Scatter>(family, call);
}

}  // namespace wootz::cpu
#endif
