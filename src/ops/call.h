#pragma once

#include "ops/common.h"

namespace wootz::ops {

/// The arrays that one run of a kernel family makes from `inputs`, none of which may be empty.
/// `op` names the operation if a result is too large.
std::vector<array> call(std::string_view op, std::shared_ptr<const Family> family,
                        const std::vector<array>& inputs, std::vector<primitive::Result> results, Where s);

inline array call(std::string_view op, std::shared_ptr<const Family> family, const std::vector<array>& inputs,
                  Dtype dtype, Shape shape, Where s) {
  return call(op, std::move(family), inputs, {{dtype, std::move(shape)}}, s)[0];
}

}  // namespace wootz::ops
