#pragma once

#include "io/export/stored.h"
#include "kernel/families/custom.h"

namespace wootz::io {

/// The one step that holds code. Nothing can check it, so `import_function` must be told to trust it.
template <>
struct Stored<family::Custom> {
  static constexpr std::string_view kName = "custom_kernel";
  static void fields(Fields& fields, family::Custom& kernel);
  static ArrayList rebuild(const family::Custom& kernel, const Use& use);
};

}  // namespace wootz::io
