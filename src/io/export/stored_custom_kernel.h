#pragma once

#include "io/export/stored.h"
#include "kernel/families/custom.h"

namespace wootz::io {

template <>
struct Stored<family::Custom> {
  static constexpr std::string_view kName = "custom_kernel";
  static void fields(Fields& /*fields*/, family::Custom& /*none*/) {}
  static ArrayList rebuild(const family::Custom& /*none*/, const Use& /*use*/) {
    fail("no op makes a custom_kernel yet");
  }
};

}  // namespace wootz::io
