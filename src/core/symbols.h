#pragma once

#include "core/library.h"

namespace wootz {

/// For a library that is used without its header.
template <class Function>
void find_in(const Library& library, Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(library.find(name));
}

}  // namespace wootz
