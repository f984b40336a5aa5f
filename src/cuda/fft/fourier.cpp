// cuFFT makes plain complex rows at the speed of memory. A real signal, a scale or another axis costs
// it further passes, so short lines of those kinds go to a kernel of our own.

#include "kernel/families/fourier.h"

#include <fmt/ranges.h>

#include "core/util.h"
#include "cuda/fft/cufft.h"
#include "cuda/launches.h"
#include "cuda/staging.h"

namespace wootz::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kComplexBytes = 8;
// A butterfly and its twiddles stay in registers.
constexpr int64_t kLargestRadix = 20;

/// The fewest and most even radices, largest first. Empty if there are none.
Shape radices_of(int64_t n) {
  if (n <= kLargestRadix) return {n};
  Shape best;
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    Shape rest = n % radix == 0 ? radices_of(n / radix) : Shape{};
    if (rest.empty() || rest[0] > radix) continue;
    rest.insert_at(0, radix);
    if (best.empty() || rest.size() < best.size()) best = rest;
  }
  return best;
}

/// cuFFT then takes Bluestein's way, whose several passes are slow along columns.
bool has_large_factor(int64_t n) {
  constexpr int64_t kLargestLibraryRadix = 127;
  for (int64_t factor = 2; factor <= kLargestLibraryRadix; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n > 1;
}

Launch finish(std::string_view name, Fields fields, const std::string& call, int64_t blocks, int64_t threads,
              int64_t shared_bytes = 0) {
  const std::string members = fmt::format("  void run() const {{ fourier::{}(*this); }}\n", call);
  return make_launch(name, "fourier.cuh", std::move(fields), members, blocks, static_cast<int>(threads),
                     {static_cast<int>(shared_bytes), threads <= kThreads ? 3 : 1});
}

class Chooser {
 public:
  Chooser(const family::Fourier& family, const CallKernel& call)
      : family_(family),
        lines_(family.lines(call)),
        count_(lines_.outer * lines_.inner),
        from_{call.inputs[0].buffer, call.inputs[0].dtype, call.inputs[0].layout},
        to_{call.outputs[0].buffer, call.outputs[0].dtype, call.outputs[0].layout},
        spectrum_(family.real ? lines_.length / 2 + 1 : lines_.length) {}

  Recipe choose() && {
    if (std::optional<Launch> own = own_launch()) return {.launches = {*std::move(own)}};
    by_library();
    return std::move(recipe_);
  }

 private:
  Fields new_fields() const { return Fields(count_ * (lines_.length + 2) > INT32_MAX / 2); }
  void add_scale(Fields& fields) const { fields.values<float>("scale", "f32", {&family_.scale, 1}); }
  bool is_misaligned() const { return from_.dtype == float32 && from_.layout.offset % 2 != 0; }

  std::optional<Launch> own_launch() const {
    // Each length compiles a kernel, which only large arrays repay.
    constexpr int64_t kFewestElements = 1 << 16, kLongest = 8192, kMostThreads = 512;
    // Neighbouring threads must fill a sector of memory.
    constexpr int64_t kSector = 4;
    const bool columns = lines_.inner > 1, paired = family_.real && lines_.length % 2 == 0;
    const int64_t points = paired ? lines_.length / 2 : lines_.length;
    if (!columns && !family_.real && family_.scale == 1) return std::nullopt;
    if (count_ * lines_.length < kFewestElements || points > kLongest || is_misaligned()) return std::nullopt;
    const Shape radices = radices_of(points);
    if (radices.empty()) return std::nullopt;
    const int64_t per_line = points / radices[0];

    const int64_t lines = std::max(kThreads / per_line, columns ? kSector : 1);
    const int64_t threads = round_up(lines * per_line, 32);
    if (threads > kMostThreads || (!columns && per_line < kSector)) return std::nullopt;

    Fields fields = new_fields();
    fields.buffer("from", from_.dtype, from_.buffer, from_.layout.offset);
    fields.buffer("to", to_.dtype, to_.buffer, to_.layout.offset);
    fields.index("count", count_);
    fields.divisor("inner", lines_.inner);
    add_scale(fields);
    const std::string call =
        fmt::format("Transform<{}, {}, {}, {}, {}, {}, {}>::run", lines_.length, family_.inverse,
                    family_.real, columns, lines, threads, fmt::join(radices, ", "));
    // The kernel pads every sixteen points with one more.
    return finish("fourier", std::move(fields), call, ceil_div(count_, lines), threads,
                  (lines * points * 17 / 16 + 1) * kComplexBytes);
  }

  /// Copies `from`, which is `outer` matrices of `height` by `width`, with each of them transposed.
  void add_transpose(Operand to, Operand from, int64_t outer, int64_t height, int64_t width) {
    from.layout.strides = {height * width, 1, width};
    to.layout.strides = {height * width, height, 1};
    recipe_.launches.push_back(copy_launch({outer, width, height}, to, from));
  }

  /// Copies a spectrum times the scale. For a real inverse, it drops the parts that must be ignored.
  void add_scaling(const Operand& to, const Operand& from) {
    constexpr int64_t kPerThread = 4;
    Fields fields = new_fields();
    fields.buffer("from", complex64, from.buffer, from.layout.offset);
    fields.buffer("to", complex64, to.buffer, to.layout.offset);
    fields.index("count", count_ * spectrum_);
    fields.index("n", lines_.length);
    fields.divisor("frequencies", spectrum_);
    add_scale(fields);
    recipe_.launches.push_back(
        finish("fourier_scale", std::move(fields),
               fmt::format("scale<{}, {}>", kPerThread, family_.real && family_.inverse),
               ceil_div(count_ * spectrum_, kThreads * kPerThread), kThreads));
  }

  void by_library() {
    const auto [outer, n, inner] = lines_;
    const bool real_inverse = family_.real && family_.inverse;
    const bool transposed = inner > 1 && (outer > 1 || has_large_factor(n));
    LibraryTransform transform{family_.inverse,          family_.real, n,  count_,
                               inner > 1 && !transposed, from_,        to_};
    if (transposed) {
      transform.from = transform.to = reserve(recipe_, complex64, {count_, n});
      add_transpose(transform.from, from_, outer, n, inner);
    } else if (real_inverse) {
      transform.from = reserve(recipe_, complex64, {count_, spectrum_});
      add_scaling(transform.from, from_);
    } else if (is_misaligned()) {
      transform.from = reserve(recipe_, float32, {count_, n});
      add_transpose(transform.from, from_, 1, 1, count_ * n);
    }
    transform.scratch_offset = recipe_.workspace_bytes;
    recipe_.library_steps.push_back(
        {"cuFFT", recipe_.launches.size(), [=] { return prepare_transform(transform); }});
    if (transposed) add_transpose(to_, transform.to, outer, inner, n);
    if (!real_inverse && family_.scale != 1) add_scaling(to_, to_);
  }

  family::Fourier family_;
  family::Fourier::Lines lines_;
  int64_t count_;
  Operand from_, to_;
  /// The length of a line of the spectrum.
  int64_t spectrum_;
  Recipe recipe_;
};

}  // namespace

Recipe make_recipe(const family::Fourier& family, const CallKernel& call, const Target& /*target*/) {
  return Chooser(family, call).choose();
}

}  // namespace wootz::cuda
