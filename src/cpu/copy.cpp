#include "cpu/copy.h"

#include "cpu/pages.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "core/dtype.h"
#include "core/util.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/copy.cpp"
#include <hwy/foreach_target.h>
//
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
namespace {

// Sixteen vectors are as many as a transpose can keep in registers.
template <class T>
using Square = hn::CappedTag<T, 16>;

/// Sorts `kWays` vectors of consecutive elements so that vector i holds every `kWays`-th from i on.
template <size_t kWays, class D>
HWY_INLINE void deinterleave(D d, hn::Vec<D> (&v)[kWays]) {
  HWY_UNROLL(4)
  for (size_t done = 1; done < kWays; done *= 2) {
    hn::Vec<D> next[kWays];
    HWY_UNROLL(8)
    for (size_t i = 0; i < kWays / 2; ++i) {
      next[i] = hn::ConcatEven(d, v[2 * i + 1], v[2 * i]);
      next[i + kWays / 2] = hn::ConcatOdd(d, v[2 * i + 1], v[2 * i]);
    }
    HWY_UNROLL(16)
    for (size_t i = 0; i < kWays; ++i) v[i] = next[i];
  }
}

/// to[line * to_line + lane] = from[lane * from_lane + line].
template <class T>
void transpose(T* to, int64_t to_line, const T* from, int64_t from_lane, int64_t lines, int64_t lanes) {
  constexpr Square<T> d;
  constexpr int64_t kSide = hn::MaxLanes(d);
  for (int64_t lane = 0; lane < lanes; lane += kSide) {
    for (int64_t line = 0; line < lines; line += kSide) {
      const T* source = from + lane * from_lane + line;
      T* target = to + line * to_line + lane;
      const int64_t width = std::min(kSide, lanes - lane);
      const int64_t height = std::min(kSide, lines - line);
      hn::Vec<Square<T>> v[kSide];
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kSide; ++i, source += from_lane) {
        v[i] = i >= width        ? hn::Zero(d)
               : height == kSide ? hn::LoadU(d, source)
                                 : hn::LoadN(d, source, height);
      }
      deinterleave(d, v);
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kSide; ++i, target += to_line) {
        if (i < height) width == kSide ? hn::StoreU(v[i], d, target) : hn::StoreN(v[i], d, target, width);
      }
    }
  }
}

/// `transpose` for lanes that are at most `kWays` elements apart, so that one load has several.
/// Returns how many lanes it did; it leaves the last ones, which do not fill a vector.
template <size_t kWays, class T>
int64_t transpose_close(T* to, int64_t to_line, const T* from, int64_t from_lane, int64_t lines,
                        int64_t lanes) {
  constexpr Square<T> d;
  constexpr int64_t kSide = hn::MaxLanes(d);
  int64_t lane = 0;
  if constexpr (int64_t{kWays} < kSide) {
    constexpr int64_t kPerLoad = kSide / kWays;
    hwy::MakeSigned<T> picks[kSide];
    for (int64_t i = 0; i < kSide; ++i)
      picks[i] = static_cast<hwy::MakeSigned<T>>(i / kWays * from_lane + i % kWays);
    const auto spread = hn::SetTableIndices(d, picks);
    const T* end = from + (lanes - 1) * from_lane + lines;
    for (; lane + kSide <= lanes; lane += kSide) {
      hn::Vec<Square<T>> v[kWays];
      const T* source = from + lane * from_lane;
      const bool runs_over = source + (kSide - kPerLoad) * from_lane + kSide > end;
      HWY_UNROLL(8)
      for (size_t i = 0; i < kWays; ++i, source += kPerLoad * from_lane) {
        v[i] = hn::TableLookupLanes(
            HWY_UNLIKELY(runs_over) ? hn::LoadN(d, source, end - source) : hn::LoadU(d, source), spread);
        // Loads must come in the order that the hardware's prefetcher can follow.
        std::atomic_signal_fence(std::memory_order_acq_rel);
      }
      deinterleave(d, v);
      HWY_UNROLL(8)
      for (int64_t i = 0; i < int64_t{kWays}; ++i) {
        if (i < lines) hn::StoreU(v[i], d, to + i * to_line + lane);
      }
    }
  }
  return lane;
}

/// Copies several lines with each vector, if both sides have them that close. Returns how many it did.
template <class T>
int64_t copy_close_lines(T* to, TileStrides t, const T* from, TileStrides f, int64_t lines, int64_t lanes) {
  constexpr Square<T> d;
  constexpr int64_t kSide = hn::MaxLanes(d);
  // Fewer do not pay for the table.
  constexpr int64_t kFewestLines = 32;
  const int64_t to_span = (lanes - 1) * t.lane + 1, from_span = (lanes - 1) * std::abs(f.lane) + 1;
  // Only a masked store leaves the gaps alone.
  if (HWY_MEM_OPS_MIGHT_FAULT || lines < kFewestLines || t.line <= 0 || t.lane < 0 || f.line < 0 ||
      to_span + t.line > kSide || from_span + f.line > kSide)
    return 0;
  const int64_t together =
      1 + std::min((kSide - to_span) / t.line, f.line == 0 ? kSide : (kSide - from_span) / f.line);
  const int64_t back = f.lane < 0 ? from_span - 1 : 0;
  hwy::MakeSigned<T> picks[kSide] = {};
  T wanted[kSide] = {};
  for (int64_t line = 0; line < together; ++line) {
    for (int64_t lane = 0; lane < lanes; ++lane) {
      picks[line * t.line + lane * t.lane] =
          static_cast<hwy::MakeSigned<T>>(back + line * f.line + lane * f.lane);
      wanted[line * t.line + lane * t.lane] = 1;
    }
  }
  const auto spread = hn::SetTableIndices(d, picks);
  const auto written = hn::Ne(hn::LoadU(d, wanted), hn::Zero(d));
  const auto read = hn::FirstN(d, (together - 1) * f.line + from_span);
  int64_t done = 0;
  for (; done + together <= lines; done += together) {
    hn::BlendedStore(hn::TableLookupLanes(hn::MaskedLoad(read, d, from + done * f.line - back), spread),
                     written, d, to + done * t.line);
  }
  return done;
}

template <class T>
void copy_elements(T* to, TileStrides t, const T* from, TileStrides f, int64_t lines, int64_t lanes) {
  if (lanes < lines) {
    std::swap(lines, lanes);
    t = {t.lane, t.line};
    f = {f.lane, f.line};
  }
  for (int64_t line = 0; line < lines; ++line, to += t.line, from += f.line) {
    for (int64_t lane = copy_close_lines(to, {t.lane, 0}, from, {f.lane, 0}, lanes, 1); lane < lanes; ++lane)
      to[lane * t.lane] = from[lane * f.lane];
  }
}

/// For a source whose lanes are adjacent, the same, or adjacent backwards.
template <class T>
void copy_lines(T* to, int64_t to_line, const T* from, TileStrides f, int64_t lines, int64_t lanes) {
  constexpr hn::ScalableTag<T> d;
  constexpr int64_t kWidth = hn::MaxLanes(d);
  const int64_t whole = lanes / kWidth * kWidth;
  for (int64_t line = 0; line < lines; ++line, to += to_line, from += f.line) {
    if (f.lane == 1) {
      for (int64_t i = 0; i < whole; i += kWidth) hn::StoreU(hn::LoadU(d, from + i), d, to + i);
      // A last vector that overlaps the one before is faster than a masked one.
      if (whole == 0)
        hn::StoreN(hn::LoadN(d, from, lanes), d, to, lanes);
      else if (whole < lanes)
        hn::StoreU(hn::LoadU(d, from + lanes - kWidth), d, to + lanes - kWidth);
    } else if (f.lane == 0) {
      for (int64_t i = 0; i < lanes; i += kWidth) hn::StoreN(hn::Set(d, *from), d, to + i, lanes - i);
    } else {
      for (int64_t i = 0; i < whole; i += kWidth)
        hn::StoreU(hn::Reverse(d, hn::LoadU(d, from - i - kWidth + 1)), d, to + i);
      for (int64_t i = whole; i < lanes; ++i) to[i] = from[-i];
    }
  }
}

template <class T>
void copy_tile(void* target, TileStrides t, const void* source, TileStrides f, int64_t lines, int64_t lanes) {
  // A transpose of fewer lines than this spends more on shuffles than single moves take.
  constexpr int64_t kFewestLines = 4;
  auto* to = static_cast<T*>(target);
  const auto* from = static_cast<const T*>(source);
  if (t.lane != 1 && t.line == 1) {
    std::swap(lines, lanes);
    t = {t.lane, t.line};
    f = {f.lane, f.line};
  }
  if (t.lane == -1 && f.lane == 1) {
    to -= lanes - 1, from += lanes - 1;
    std::swap(t.lane, f.lane);
  }
  const int64_t close_lines = copy_close_lines(to, t, from, f, lines, lanes);
  if (close_lines == lines) return;
  to += close_lines * t.line, from += close_lines * f.line, lines -= close_lines;
  if (t.lane != 1 || lanes == 1) return copy_elements(to, t, from, f, lines, lanes);
  if (f.lane >= -1 && f.lane <= 1) return copy_lines(to, t.line, from, f, lines, lanes);

  int64_t done = 0;
  if (f.lane >= 2 && f.lane <= 8 && (f.line != 1 || lines <= f.lane)) {
    const auto close = f.lane == 2   ? transpose_close<2, T>
                       : f.lane <= 4 ? transpose_close<4, T>
                                     : transpose_close<8, T>;
    const int64_t together = f.line == 1 ? lines : 1;
    for (int64_t line = 0; line < lines; line += together) {
      done = close(to + line * t.line, t.line, from + line * f.line, f.lane, together, lanes);
    }
  }
  if (done == lanes) return;
  to += done;
  from += done * f.lane;
  if (f.line == 1 && std::min(lines, lanes - done) >= kFewestLines)
    return transpose(to, t.line, from, f.lane, lines, lanes - done);
  copy_elements(to, t, from, f, lines, lanes - done);
}

HWY_INLINE void copy_run(char* target, const char* source, int64_t bytes, const char* later,
                         bool past_cache) {
  constexpr hn::ScalableTag<uint8_t> d;
  constexpr int64_t kWidth = hn::MaxLanes(d);
  auto* to = reinterpret_cast<uint8_t*>(target);
  const auto* from = reinterpret_cast<const uint8_t*>(source);
  const auto partly = [&](int64_t at, int64_t count) HWY_ATTR {
    if (count > 0) hn::StoreN(hn::LoadN(d, from + at, count), d, to + at, count);
  };
  prefetch_to_l2(later);
  // Cache lines that get both kinds of store are slow, so short runs stream only if they are whole.
  const int64_t head = -reinterpret_cast<intptr_t>(to) & (kWidth - 1);
  past_cache = past_cache && (bytes >= 16 * kWidth || (head == 0 && bytes % kWidth == 0));
  int64_t at = past_cache ? head : 0;
  partly(0, at);
  for (; at + kWidth <= bytes; at += kWidth) {
    prefetch_to_l2(later + at + kWidth - 1);
    past_cache ? hn::Stream(hn::LoadU(d, from + at), d, to + at)
               : hn::StoreU(hn::LoadU(d, from + at), d, to + at);
  }
  partly(at, bytes - at);
}

void copy_runs(char* to, const char* from, const int64_t* offsets, int64_t item, int64_t count, int64_t bytes,
               bool past_cache) {
  const int64_t ahead = ceil_div(2048, std::max(bytes, 2 * kCacheLine));
  const auto start = [&](int64_t i) { return from + offsets[std::min(i, count - 1)] * item; };
  const auto short_runs = [&](auto word) {
    // Two words, which may overlap.
    for (int64_t i = 0; i < count; ++i, to += bytes) {
      const char* source = from + offsets[i] * item;
      prefetch_to_l2(start(i + ahead));
      std::memcpy(to, source, word);
      std::memcpy(to + bytes - word, source + bytes - word, word);
    }
  };
  using std::integral_constant;
  if (bytes >= 2 && bytes <= 4) return short_runs(integral_constant<size_t, 2>());
  if (bytes > 4 && bytes <= 8) return short_runs(integral_constant<size_t, 4>());
  if (bytes > 8 && bytes <= 16) return short_runs(integral_constant<size_t, 8>());
  if (bytes > 16 && bytes <= 32) return short_runs(integral_constant<size_t, 16>());
  if (bytes > 32 && bytes < 64) return short_runs(integral_constant<size_t, 32>());
  if (bytes > 64 && bytes < 128) return short_runs(integral_constant<size_t, 64>());
  for (int64_t i = 0; i < count; ++i) copy_run(to + i * bytes, start(i), bytes, start(i + ahead), past_cache);
}

}  // namespace

RunCopy choose_run_copy() { return copy_run; }
RunsCopy choose_runs_copy() { return copy_runs; }

TileCopy choose_tile_copy(size_t item) {
  return with_word_type(item, []<class T>(T) -> TileCopy { return copy_tile<T>; });
}

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {

HWY_EXPORT(choose_run_copy);
RunCopy run_copy() { return HWY_DYNAMIC_DISPATCH(choose_run_copy)(); }

HWY_EXPORT(choose_runs_copy);
RunsCopy runs_copy() { return HWY_DYNAMIC_DISPATCH(choose_runs_copy)(); }

HWY_EXPORT(choose_tile_copy);
TileCopy tile_copy(size_t item) { return HWY_DYNAMIC_DISPATCH(choose_tile_copy)(item); }

}  // namespace wootz::cpu
#endif
