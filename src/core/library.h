#pragma once

// Large libraries are loaded on first use, so that one build runs with or without them.

#include <dlfcn.h>

#include "core/error.h"

namespace wootz {

/// Our run path has the folders of NVIDIA's wheels and of the toolkit. What is missing there throws
/// std::invalid_argument with `remedy`, which names the package to install.
class Library {
 public:
  Library(const char* file, std::string_view remedy, std::string_view user = "the GPU")
      : handle_(dlopen(file, RTLD_LAZY)), file_(file), remedy_(remedy), user_(user) {
    if (handle_ != nullptr) return;
    const std::string_view reason = dlerror();
    if (reason.starts_with(fmt::format("{}: cannot open", file)))
      fail("{} needs {}, which was not found: {}", user, file, remedy);
    fail("{} needs {}, which could not be loaded ({}): {}", user, file, reason, remedy);
  }

  void* find(const char* name) const {
    void* symbol = dlsym(handle_, name);
    if (symbol == nullptr) fail("{} needs a newer {}, with {}: {}", user_, file_, name, remedy_);
    return symbol;
  }

 private:
  void* handle_;
  std::string_view file_, remedy_, user_;
};

}  // namespace wootz

// For a list of functions: the members of a table, and their values in a Library named `library`.
// The headers rename some functions to their current version, which quoting in two steps picks up.
#define WOOTZ_MEMBER(name) decltype(&::name) name;  // NOLINT(bugprone-macro-parentheses)
#define WOOTZ_QUOTE(name) #name
#define WOOTZ_FIND(name) reinterpret_cast<decltype(&::name)>(library.find(WOOTZ_QUOTE(name))),
