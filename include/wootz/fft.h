#pragma once

#include "wootz/ops.h"

// Spectra are complex64 and real signals float32. Each transformed axis is first cropped, or padded
// with zeros, to its length in `n`; without `n` it keeps its own.
namespace wootz::fft {

/// Which direction is divided by the number of elements. `Ortho` divides both by its root.
enum class Norm : uint8_t { Backward, Ortho, Forward };

/// Without `axes`, the last `n.size()` are transformed, or else all.
array fftn(const array& a, const std::optional<Shape>& n = {}, const std::optional<Axes>& axes = {},
           Norm norm = Norm::Backward, Where s = {});
array ifftn(const array& a, const std::optional<Shape>& n = {}, const std::optional<Axes>& axes = {},
            Norm norm = Norm::Backward, Where s = {});
/// Of the real part of `a`. The last of `axes` keeps only its first `n / 2 + 1` frequencies.
array rfftn(const array& a, const std::optional<Shape>& n = {}, const std::optional<Axes>& axes = {},
            Norm norm = Norm::Backward, Where s = {});
/// `n` is the shape of the signal. Without it, the last of `axes` is taken to have an even length.
array irfftn(const array& a, const std::optional<Shape>& n = {}, const std::optional<Axes>& axes = {},
             Norm norm = Norm::Backward, Where s = {});

array fft2(const array& a, const std::optional<Shape>& n = {}, const std::optional<Axes>& axes = Axes{-2, -1},
           Norm norm = Norm::Backward, Where s = {});
array ifft2(const array& a, const std::optional<Shape>& n = {},
            const std::optional<Axes>& axes = Axes{-2, -1}, Norm norm = Norm::Backward, Where s = {});
array rfft2(const array& a, const std::optional<Shape>& n = {},
            const std::optional<Axes>& axes = Axes{-2, -1}, Norm norm = Norm::Backward, Where s = {});
array irfft2(const array& a, const std::optional<Shape>& n = {},
             const std::optional<Axes>& axes = Axes{-2, -1}, Norm norm = Norm::Backward, Where s = {});

array fft(const array& a, std::optional<int64_t> n = {}, int axis = -1, Norm norm = Norm::Backward,
          Where s = {});
array ifft(const array& a, std::optional<int64_t> n = {}, int axis = -1, Norm norm = Norm::Backward,
           Where s = {});
array rfft(const array& a, std::optional<int64_t> n = {}, int axis = -1, Norm norm = Norm::Backward,
           Where s = {});
array irfft(const array& a, std::optional<int64_t> n = {}, int axis = -1, Norm norm = Norm::Backward,
            Where s = {});

/// The frequencies of a transform of `n` samples that are `d` apart.
array fftfreq(int64_t n, double d = 1, Where s = {});
array rfftfreq(int64_t n, double d = 1, Where s = {});
/// Moves frequency zero to the middle of `axes`, or of all; and back.
array fftshift(const array& a, const std::optional<Axes>& axes = {}, Where s = {});
array ifftshift(const array& a, const std::optional<Axes>& axes = {}, Where s = {});

/// How a signal is cut into frames.
struct Framing {
  /// From the start of one frame to that of the next; else a quarter of a frame.
  std::optional<int64_t> hop_length;
  /// Of the flat window that serves if there is no other; else a whole frame.
  std::optional<int64_t> win_length;
  /// Weights for the middle of each frame. What they do not reach counts as zero.
  std::optional<array> window;
  /// Whether the signal has half a frame of padding at each end.
  bool center = true;
  Norm norm = Norm::Backward;
  /// Whether negative frequencies are left out; else they are, unless the signal is complex.
  std::optional<bool> onesided;
};
/// The spectra of frames of `n_fft` samples of the last axis: (..., frequencies, frames). `pad_mode` is
/// `pad`'s.
array stft(const array& x, int64_t n_fft = 2048, const Framing& framing = {},
           std::string_view pad_mode = "reflect", Where s = {});
/// The real signal whose frames come nearest to these spectra, cropped or padded to `length`. A sample that
/// no window reaches is 0. Without `n_fft`, frames with half a spectrum are taken to have an even length.
array istft(const array& spectra, std::optional<int64_t> n_fft = {}, const Framing& framing = {},
            std::optional<int64_t> length = {}, Where s = {});

}  // namespace wootz::fft
