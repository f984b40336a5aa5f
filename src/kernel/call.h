#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "kernel/fused.h"

namespace wootz {

namespace family {
struct Scan;
struct Sort;
struct Search;
struct Scatter;
struct Nonzero;
struct Fourier;
struct Convolution;
struct Attention;
struct Dequantize;
struct Hadamard;
struct Factor;
struct Custom;
struct Collective;
}  // namespace family

/// Which kernel family a call belongs to, and its parameters: see `kernel/families.h`.
struct Family;

/// How a family takes an input. One that is in no layout that it reads in place is first copied to
/// row-major, without repeating its broadcast axes unless the need is `RowMajor`.
enum class Need : uint8_t {
  AnyLayout,
  AdjacentLastAxis,
  RowMajor,
  Prologue,        // the first input is computed by the call's prologue
  ByValue,         // as `AnyLayout`, but a constant of one element has no buffer: its offset numbers a scalar
  CopiedToOutput,  // the first input is in the output already, where the kernel changes it
};

std::string_view name_of(const Family& family);
Need need_of(const Family& family, size_t input);
/// Appends words that are equal for two calls only if their families and parameters are.
void append_key(const Family& family, std::vector<int64_t>& key);

/// An array that a call reads or writes in place.
struct Tensor {
  int buffer;
  Dtype dtype;
  Shape shape;
  Layout layout;
};

/// One run of a kernel family that takes whole arrays: a sort, a convolution, and so on.
struct CallKernel {
  std::shared_ptr<const Family> family;
  /// One that is not read in place has no buffer.
  std::vector<Tensor> inputs;
  /// Each is row-major, and starts on an aligned address.
  std::vector<Tensor> outputs;
  /// The map that computes the first input, whose shape it has. Its one store names the value, and
  /// has no buffer.
  std::optional<FusedKernel> prologue;
};

}  // namespace wootz
