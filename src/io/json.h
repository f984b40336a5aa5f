#pragma once

#include <nlohmann/json.hpp>

#include "io/input.h"

namespace wootz::io {

using Json = nlohmann::json;

/// Rejects text that is not JSON, repeats a key, nests deeper than `max_depth` or has millions of values.
Json parse_json(const Reader& file, std::string_view text, size_t max_depth);
/// Throws std::invalid_argument, naming `op`, if a string is not UTF-8.
std::string dump_json(std::string_view op, const Json& value);

/// Throws std::invalid_argument unless it is an integer, which nlohmann's own conversions do not check.
int64_t integer_of(const Json& value);
Shape integers_of(const Json& values);

}  // namespace wootz::io
