#include "core/recently_used.h"

#include <xxhash.h>

size_t wootz::KeyHash::operator()(std::string_view key) const { return XXH3_64bits(key.data(), key.size()); }
