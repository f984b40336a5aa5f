#pragma once

#include <optional>
#include <vector>

#include "core/layout.h"
#include "wootz/array.h"

namespace wootz::transforms {

/// The sum of what a value's uses send back to it.
class Cotangent {
 public:
  explicit Cotangent(const array& value) : value_(&value) {}

  /// `term` is summed over the axes that the value is broadcast along, and cast.
  void add(const array& term);
  /// Adds each element of `term` to the row-major element of the value that `layout` gives for it.
  void add(const array& term, const Layout& layout);
  /// The sum, if there were any terms. It is forgotten.
  std::optional<array> take();

 private:
  /// A term for part of the value. Its strides are positive and fall, and no elements coincide.
  struct Patch {
    array term;
    Layout region;
  };

  void add_sorted(const array& term, const Layout& layout);
  std::optional<array> side_by_side();

  const array* value_;
  std::optional<array> whole_;
  /// They are kept apart, so that n slices cost n small updates and not n whole arrays.
  std::vector<Patch> patches_;
};

}  // namespace wootz::transforms
