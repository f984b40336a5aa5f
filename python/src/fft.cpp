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
}

}  // namespace wootz::python
