// Fourier transforms and convolutions.

#include <complex>

#include "support.h"

using namespace wootz;
using namespace wootz::testing;

namespace {

/// Some frequencies of the real lines along `axis`, by their definition. The last axis has the two parts.
Values spectrum(const Values& a, int axis, const Values& frequencies) {
  const int64_t length = a.shape[axis];
  std::vector<std::complex<double>> roots(length);
  for (int64_t i = 0; i < length; ++i) roots[i] = std::polar(1.0, -2 * M_PI * i / length);
  Shape shape{a.shape[0], a.shape[1], 2};
  shape[axis] = frequencies.size();
  return {shape, [&](const Shape& i) {
            const auto frequency = static_cast<int64_t>(frequencies.data[i[axis]]);
            const double* line = &a.data[axis == 0 ? i[1] : i[0] * length];
            std::complex<double> sum;
            for (int64_t at = 0; at < length; ++at)
              sum += roots[at * frequency % length] * line[axis == 0 ? at * a.shape[1] : at];
            return i[2] == 0 ? sum.real() : sum.imag();
          }};
}

struct Convolution {
  Shape input, weight;
  int64_t stride = 1, low = 0, high = 0, dilation = 1, input_dilation = 1, groups = 1;
  bool flip = false;

  array operator()(const array& x, const array& w) const {
    return conv_general(x, w, {stride}, {low}, {high}, {dilation}, {input_dilation}, groups, flip);
  }

  /// The output, and the gradients of the input and the weight for the cotangent `c`.
  std::array<Values, 3> by_loops(const Values& x, const Values& w, const Values& c) const {
    Values y(c.shape), dx(x.shape), dw(w.shape);
    const int64_t depth = weight.back(), outputs = weight[0], taps = w.size() / outputs / depth;
    for (int64_t pixel = 0; pixel < y.size() / outputs; ++pixel) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const std::optional<int64_t> source = source_of(pixel, flip ? taps - 1 - tap : tap, c.shape);
        for (int64_t out = 0; source && out < outputs; ++out) {
          const int64_t to = pixel * outputs + out, row = (out * taps + tap) * depth;
          const int64_t from = *source * input.back() + out / (outputs / groups) * depth;
          for (int64_t k = 0; k < depth; ++k) {
            y.data[to] += x.data[from + k] * w.data[row + k];
            dx.data[from + k] += c.data[to] * w.data[row + k];
            dw.data[row + k] += c.data[to] * x.data[from + k];
          }
        }
      }
    }
    return {y, dx, dw};
  }

  /// The pixel of the input that a tap of an output pixel reads, unless it is padding.
  std::optional<int64_t> source_of(int64_t pixel, int64_t tap, const Shape& output) const {
    int64_t source = 0, step = 1;
    for (size_t axis = input.size() - 2; axis > 0; step *= input[axis--]) {
      const int64_t at = pixel % output[axis] * stride + tap % weight[axis] * dilation - low;
      if (at < 0 || at % input_dilation != 0 || at / input_dilation >= input[axis]) return std::nullopt;
      source += at / input_dilation * step;
      pixel /= output[axis];
      tap /= weight[axis];
    }
    return pixel * step + source;
  }
};

}  // namespace

TEST_CASE("Fourier transforms of short, long, prime and mixed lengths") {
  const Shape shapes[] = {{1, 1},    {2, 3},    {17, 8},   {35, 12},  {19, 64},  {61, 67},   {3, 134},
                          {2, 1000}, {1, 1024}, {2, 1009}, {1, 5120}, {1, 8209}, {128, 130}, {1, 1 << 16}};
  for (const Shape& shape : shapes) {
    const Values a = fractions(shape);
    const array x = put(a, float32, shape[0] == 35 ? Order::Spaced : Order::RowMajor);
    for (const int axis : {0, 1}) {
      INFO(shape, " along ", axis);
      const Values frequencies = whole_numbers({5}, 0, shape[axis] / 2);
      const Values expected = spectrum(a, axis, frequencies);
      const auto picked = [&](const array& z) {
        const array some = take(z, put(frequencies, int32), axis);
        return stack({real(some), imag(some)}, 2);
      };
      CHECK_VALUES(picked(fft::fft(x, {}, axis)), expected, 16);
      CHECK_VALUES(picked(fft::rfft(x, {}, axis)), expected, 16);
      CHECK_VALUES(fft::irfft(fft::rfft(x, {}, axis), shape[axis], axis), a, 16);
    }
    CHECK_VALUES(fft::ifft2(fft::fft2(x)), a, 16);
  }
}

TEST_CASE("convolutions and their gradients, by each method") {
  const Convolution cases[] = {
      {.input = {2, 37, 3}, .weight = {5, 4, 3}, .stride = 2, .high = 1},
      {.input = {1, 301, 1}, .weight = {1, 9, 1}, .low = 8, .high = 8, .flip = true},
      {.input = {2, 7, 9, 6}, .weight = {34, 2, 3, 3}, .low = 1, .high = 2, .dilation = 2, .groups = 2},
      {.input = {1, 5, 6, 17}, .weight = {7, 3, 3, 17}, .low = 2, .high = -1, .input_dilation = 2},
      {.input = {1, 5, 4, 6, 2}, .weight = {3, 2, 2, 3, 2}, .stride = 3, .low = 1},
      {.input = {1, 9, 9, 35}, .weight = {19, 1, 1, 35}},
      // Depthwise, and nearly so.
      {.input = {2, 9, 21, 35}, .weight = {35, 3, 3, 1}, .low = 1, .high = 1, .groups = 35},
      {.input = {1, 8, 8, 36}, .weight = {36, 3, 3, 2}, .stride = 2, .groups = 18},
      // Winograd's, on several threads.
      {.input = {1, 15, 13, 48}, .weight = {47, 3, 3, 48}, .low = 1, .high = 1},
  };
  for (const Convolution& convolve : cases) {
    INFO(convolve.input, " with ", convolve.weight);
    const Values a = whole_numbers(convolve.input), b = whole_numbers(convolve.weight);
    const Values c = whole_numbers(convolve(zeros(a.shape), zeros(b.shape)).shape());
    const std::array<Values, 3> expected = convolve.by_loops(a, b, c);
    for (const Dtype dtype : kFloats) {
      const array x = put(a, dtype, dtype == float16 ? Order::Spaced : Order::RowMajor), w = put(b, dtype);
      const auto gradient = [&, cotangent = put(c, dtype)](int of) {
        return vjp([&](const ArrayList& in) { return ArrayList{convolve(in[0], in[1])}; }, {x, w},
                   {cotangent})
            .second[of];
      };
      CHECK_VALUES(convolve(x, w), expected[0]);
      CHECK_VALUES(gradient(0), expected[1]);
      CHECK_VALUES(gradient(1), expected[2]);
    }
  }
}
