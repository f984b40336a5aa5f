#include "wootz/fft.h"

#include "bindings.h"

namespace wootz::python {
namespace {

fft::Norm to_norm(const std::string& op, std::string_view name) {
  if (name == "backward") return fft::Norm::Backward;
  if (name == "ortho") return fft::Norm::Ortho;
  if (name == "forward") return fft::Norm::Forward;
  throw std::invalid_argument(op + ": norm must be 'backward', 'ortho' or 'forward', got '" +
                              std::string(name) + "'");
}

/// The transform with its norm given by name.
template <class Lengths, class Chosen>
auto with_named_norm(const std::string& op,
                     array (*function)(const array&, Lengths, Chosen, fft::Norm, Where)) {
  return [=](const ArrayLike& a, Lengths n, Chosen axes, std::string_view norm, Where s) {
    return function(a, n, axes, to_norm(op, norm), s);
  };
}

using Length = std::optional<int64_t>;

array stft(const ArrayLike& x, int64_t n_fft, Length hop_length, Length win_length,
           const std::optional<ArrayLike>& window, bool center, std::string_view pad_mode,
           std::string_view norm, std::optional<bool> onesided, Where s) {
  return fft::stft(x, n_fft,
                   {hop_length, win_length, window ? window->value : std::nullopt, center,
                    to_norm("stft", norm), onesided},
                   pad_mode, s);
}

array istft(const ArrayLike& spectra, Length n_fft, Length hop_length, Length win_length,
            const std::optional<ArrayLike>& window, bool center, std::string_view norm,
            std::optional<bool> onesided, Length length, Where s) {
  return fft::istft(spectra, n_fft,
                    {hop_length, win_length, window ? window->value : std::nullopt, center,
                     to_norm("istft", norm), onesided},
                    length, s);
}

}  // namespace

void bind_fft(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("fft", "Discrete Fourier transforms, in single precision.");
  // In this module the stream may be given by position.
  const auto stream = "stream"_a = nb::none();
  const auto bind = [&](const std::string& name, auto one, auto two, auto many, const std::string& what) {
    const std::string lengths =
        "\n\nThe signal is cropped, or padded with zeros, to any lengths that are given. `norm` says which "
        "direction is divided by its size: 'backward', 'forward', or 'ortho' for both by the root.";
    module.def(name.c_str(), with_named_norm(name, one), "a"_a, "n"_a = nb::none(), "axis"_a = -1,
               "norm"_a = "backward", stream, (what + ", along one axis." + lengths).c_str());
    module.def((name + "2").c_str(), with_named_norm(name + "2", two), "a"_a, "s"_a = nb::none(),
               "axes"_a.none() = Axes{-2, -1}, "norm"_a = "backward", stream,
               (what + ", along two axes." + lengths).c_str());
    module.def((name + "n").c_str(), with_named_norm(name + "n", many), "a"_a, "s"_a = nb::none(),
               "axes"_a = nb::none(), "norm"_a = "backward", stream,
               (what + ", along `axes` or all." + lengths).c_str());
  };
  bind("fft", &fft::fft, &fft::fft2, &fft::fftn, "The discrete Fourier transform");
  bind("ifft", &fft::ifft, &fft::ifft2, &fft::ifftn, "The inverse discrete Fourier transform");
  bind("rfft", &fft::rfft, &fft::rfft2, &fft::rfftn,
       "The half of a real signal's spectrum that determines it");
  bind("irfft", &fft::irfft, &fft::irfft2, &fft::irfftn, "The real signal that has this half of a spectrum");

  module.def("fftfreq", &fft::fftfreq, "n"_a, "d"_a = 1.0, stream,
             "The frequencies of `fft` for `n` samples that are `d` apart.");
  module.def("rfftfreq", &fft::rfftfreq, "n"_a, "d"_a = 1.0, stream,
             "The frequencies of `rfft` for `n` samples that are `d` apart.");
  module.def("fftshift", &fft::fftshift, "a"_a, "axes"_a = nb::none(), stream,
             "Moves frequency zero to the middle of `axes`, or of all.");
  module.def("ifftshift", &fft::ifftshift, "a"_a, "axes"_a = nb::none(), stream, "Undoes `fftshift`.");
  module.def("stft", stft, "x"_a, "n_fft"_a = 2048, "hop_length"_a = nb::none(), "win_length"_a = nb::none(),
             "window"_a = nb::none(), "center"_a = true, "pad_mode"_a = "reflect", "norm"_a = "backward",
             "onesided"_a = nb::none(), stream,
             "The spectra of frames of `n_fft` samples of the last axis, as (..., frequencies, frames).\n\n"
             "Frames start `hop_length` apart, or a quarter of a frame. `window`, or else `win_length` ones, "
             "weighs the middle of "
             "each. With `center`, half a frame is added at each end, as `pad` does in `pad_mode`. "
             "`onesided` leaves out negative "
             "frequencies, and is the default for a real signal.");
  module.def("istft", istft, "stft_matrix"_a, "n_fft"_a = nb::none(), "hop_length"_a = nb::none(),
             "win_length"_a = nb::none(), "window"_a = nb::none(), "center"_a = true, "norm"_a = "backward",
             "onesided"_a = nb::none(), "length"_a = nb::none(), stream,
             "The real signal whose `stft` with the same arguments comes nearest to these spectra.\n\n"
             "It is cropped, or padded with zeros, to `length`. A sample that no window reaches is 0. An odd "
             "`n_fft` "
             "must be given, unless the spectra are not `onesided`.");
}

}  // namespace wootz::python
