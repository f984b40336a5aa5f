#pragma once

#include "kernel/call.h"

namespace wootz::family {

/// The reverse of `wootz::gather`. Inputs: a base; updates with the shape that the gather would
/// have; then indices of one shape for each of `axes`.
struct Scatter {
  /// Where indices repeat, the last assignment stays. The other modes take dtypes of 32 bits or
  /// more, and Min and Max only real ones.
  enum class Mode : uint8_t { Assign, Add, Multiply, Min, Max };

  std::string_view name() const { return "scatter"; }
  Need need(size_t input) const { return input == 0 ? Need::CopiedToOutput : Need::AnyLayout; }
  Shape key() const {
    Shape words{static_cast<int64_t>(mode), position, distinct};
    words.append(axes.begin(), axes.end());
    return words;
  }

  Mode mode;
  Axes axes;
  int position;
  /// No element is picked twice.
  bool distinct = false;
};

/// The positions at which a flat bool array is true. Inputs: that array, and for each of its
/// blocks, how many are true before it, in the dtype of the result.
struct Nonzero {
  static constexpr int64_t kBlock = 4096;

  std::string_view name() const { return "nonzero"; }
  Need need(size_t /*input*/) const { return Need::RowMajor; }
  Shape key() const { return {}; }
};

}  // namespace wootz::family
