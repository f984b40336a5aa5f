#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include "wootz/memory.h"

int main(int count, char** arguments) {
  // A cached block would hide a use after it was freed from a sanitizer.
  wootz::set_cache_limit(0);
  return doctest::Context(count, arguments).run();
}
