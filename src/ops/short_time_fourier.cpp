#include "core/util.h"
#include "ops/families.h"
#include "wootz/algebra.h"
#include "wootz/fft.h"
#include "wootz/indexing.h"

namespace wootz::fft {
namespace {

using ops::slice_axis;

array padded(const array& a, int axis, int64_t before, int64_t after, Where s,
             std::string_view mode = "constant") {
  std::vector<std::pair<int64_t, int64_t>> widths(a.ndim());
  widths[axis] = {before, after};
  return pad(a, widths, mode, array(0), s);
}

/// A view that puts `shape`, with `strides` from `offset` on, in place of the last `rank` axes.
array view_of_last(const array& a, int rank, const Shape& shape, const Strides& strides, int64_t offset,
                   Where s) {
  Shape whole = a.shape();
  Strides steps = row_major_strides(whole);
  whole.resize(a.ndim() - rank);
  steps.resize(a.ndim() - rank);
  whole.append(shape.begin(), shape.end());
  steps.append(strides.begin(), strides.end());
  return as_strided(a, whole, steps, offset, s);
}

int64_t hop_of(std::string_view op, int64_t n_fft, const Framing& framing) {
  const int64_t hop = framing.hop_length.value_or(n_fft / 4);
  if (n_fft < 1 || hop < 1)
    fail("{}: expected a positive n_fft and hop_length, got {} and {}", op, n_fft, hop);
  return hop;
}

/// A weight for each sample of a frame.
array window_of(std::string_view op, int64_t n_fft, const Framing& framing, Where s) {
  const Shape shape = framing.window ? framing.window->shape() : Shape{framing.win_length.value_or(n_fft)};
  if (shape.size() != 1 || shape[0] < 1 || shape[0] > n_fft)
    fail("{}: expected a 1-d window of 1 to {} samples, got shape {}", op, n_fft, to_string(shape));
  if (framing.window && framing.window->dtype() == complex64)
    fail("{}: expected a real window, got complex64", op);
  const int64_t missing = n_fft - shape[0];
  return padded(framing.window ? astype(*framing.window, float32, s) : ones(shape, float32, s), 0,
                missing / 2, missing - missing / 2, s);
}

/// The sum of (..., frames, samples), with each frame `hop` later than the one before. Frames are cut into
/// blocks of `hop`, and a block of the sum takes one from each of several frames, along a diagonal.
array overlapped(const array& frames, int64_t hop, Where s) {
  const int last = frames.ndim() - 1;
  const int64_t count = frames.shape(-2), samples = frames.shape(-1), blocks = ceil_div(samples, hop);
  const int64_t width = blocks * hop;
  const array whole =
      padded(padded(frames, last, 0, width - samples, s), last - 1, blocks - 1, blocks - 1, s);
  const array diagonals =
      view_of_last(whole, 2, {count + blocks - 1, blocks, hop}, {width, width - hop, 1}, width - hop, s);
  const array sums = flatten(sum(diagonals, Axes{-2}, false, s), -2, -1, s);
  return slice_axis(sums, last - 1, 0, (count - 1) * hop + samples, s);
}

}  // namespace

array stft(const array& x, int64_t n_fft, const Framing& framing, std::string_view pad_mode, Where s) {
  const int64_t hop = hop_of("stft", n_fft, framing), margin = framing.center ? n_fft / 2 : 0;
  const array window = window_of("stft", n_fft, framing, s);
  if (x.ndim() == 0 || x.shape(-1) + 2 * margin < n_fft)
    fail("stft: expected at least {} samples on the last axis, got shape {}", n_fft - 2 * margin,
         to_string(x.shape()));
  const int last = x.ndim() - 1;
  const array signal = padded(x, last, margin, margin, s, pad_mode);
  const int64_t count = (signal.shape(-1) - n_fft) / hop + 1;
  const array frames =
      multiply(view_of_last(signal, 1, {count, n_fft}, {count > 1 ? hop : 0, 1}, 0, s), window, s);
  const bool real = x.dtype() != complex64, onesided = framing.onesided.value_or(real);
  const array spectra = (real && onesided ? rfft : fft)(frames, {}, -1, framing.norm, s);
  return matrix_transpose(slice_axis(spectra, last + 1, 0, onesided ? n_fft / 2 + 1 : n_fft, s), s);
}

array istft(const array& spectra, std::optional<int64_t> n_fft, const Framing& framing,
            std::optional<int64_t> length, Where s) {
  if (spectra.ndim() < 2 || spectra.shape(-2) == 0 || spectra.shape(-1) == 0)
    fail("istft: expected shape (..., frequencies, frames) with at least one of each, got {}",
         to_string(spectra.shape()));
  if (length && *length < 0) fail("istft: length must not be negative, got {}", *length);
  const bool onesided = framing.onesided.value_or(true);
  const int64_t n = n_fft.value_or(onesided ? 2 * (spectra.shape(-2) - 1) : spectra.shape(-2));
  const int64_t hop = hop_of("istft", n, framing), margin = framing.center ? n / 2 : 0;
  const array window = window_of("istft", n, framing, s);
  const array frames =
      real((onesided ? irfft : ifft)(matrix_transpose(spectra, s), n, -1, framing.norm, s), s);

  const array weights = overlapped(broadcast_to(square(window, s), {spectra.shape(-1), n}, s), hop, s);
  // Where the windows are below one rounding of their peak, a quotient would be noise.
  const array reached = greater(weights, multiply(max(weights, {}, false, s), array(0x1p-46F), s), s);
  const array scales = divide(reached, where(reached, weights, array(1.0F), s), s);
  const array signal = multiply(overlapped(multiply(frames, window, s), hop, s), scales, s);

  const int last = signal.ndim() - 1;
  const int64_t wanted = length.value_or(signal.shape(-1) - 2 * margin);
  const int64_t kept = std::min(wanted, signal.shape(-1) - margin);
  return padded(slice_axis(signal, last, margin, margin + kept, s), last, 0, wanted - kept, s);
}

}  // namespace wootz::fft
