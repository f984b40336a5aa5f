#pragma once

#include "io/export/stored.h"
#include "kernel/families/collective.h"

namespace wootz::io {

template <>
struct Stored<family::Collective> {
  static constexpr std::string_view kName = "collective";
  static void fields(Fields& /*fields*/, family::Collective& /*none*/) {}
  static ArrayList rebuild(const family::Collective& /*none*/, const Use& /*use*/) {
    fail("no op makes a collective yet");
  }
};

}  // namespace wootz::io
