// The C++ API of users' kernels. The Python tests cover the languages.

#include <doctest/doctest.h>
#include <wootz/wootz.h>

#include <random>

#include "cuda/custom/metal.h"

using namespace wootz;

TEST_CASE("a kernel in Metal or in CUDA runs on the GPU, and is refused on the CPU") {
  const array x({1.0F, 2.0F, 3.0F});
  const fast::KernelCall call{.output_shapes = {{4}},
                              .output_dtypes = {float32},
                              .grid = {3, 1, 1},
                              .threadgroup = {32, 1, 1},
                              .template_arguments = {{"N", 2}},
                              .init_value = 7};
  for (const fast::CustomKernel& kernel :
       {fast::metal_kernel("scale", {"x"}, {"y"}, "uint i = thread_position_in_grid.x; y[i] = N * x[i];"),
        fast::cuda_kernel("scale", {"x"}, {"y"}, "y[threadIdx.x] = N * x[threadIdx.x];")}) {
    CHECK_THROWS_AS(eval(kernel({x}, call, Device(Device::cpu))), std::invalid_argument);
    CHECK_THROWS_AS(kernel({x, x}, call), std::invalid_argument);
    if (default_device() == Device::gpu)
      CHECK(kernel({x}, call)[0].to_vector<float>() == std::vector<float>{2, 4, 6, 7});
  }
}

TEST_CASE("the rewrite of Metal ends on any text, and keeps its lines") {
  // clang-format off
  const std::array pieces{
      "{", "}", "(", ")", "[", "]", "[[", "]]", ";", ",", ".", "=", "?", ":", "::", "<", ">", "*", "\"", "'", "/*", "*/",
      "//", "\n", "\\\n", "\n#", "\n#define", "\n#pragma", "\n#if", "\n#else", "\n#include <metal_math>", "_Pragma(", "if", "else",
      "do", "while", "switch", "return", "simd_sum(", "threadgroup", "constant", "coherent(", "struct", "xy", "1.0h",
      "clang loop unroll_count"};
  // clang-format on
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 3000; ++trial) {
    std::string text;
    for (auto count = random() % 24; count > 0; --count) text.append(pieces[random() % pieces.size()]) += ' ';
    // What follows the last token is dropped.
    text += "*/\n\nvolatile";
    const std::string braced = "{" + text + " }";
    const cuda::Tokens header(text), body(braced);
    cuda::rewrite_metal_words("", header, body, {});
    cuda::track_metal_lanes("", header, body);
    cuda::drop_equal_overloads(header);
    REQUIRE_MESSAGE(std::ranges::count(body.rewritten(), '\n') == std::ranges::count(text, '\n'), text);
  }
}
