#pragma once

#include "kernel/families/custom.h"

namespace wootz::ops {

/// Checks a user's kernel, and gives it its digest.
std::shared_ptr<const CustomCode> checked_code(CustomCode code);

/// `scalars` are the constants that compiled code takes after its arrays.
std::vector<array> custom_call(std::shared_ptr<const CustomCode> code, std::vector<array> inputs,
                               const std::vector<array>& scalars, fast::KernelCall call, Where s);

}  // namespace wootz::ops
