#pragma once

// Paths and Python's binary file objects, as sources and destinations.

#include <functional>

#include "bindings.h"
#include "wootz/io.h"

namespace wootz::python {

/// Of a `str`, `bytes` or `os.PathLike`.
std::optional<std::filesystem::path> as_path(nb::handle object);
bool is_text_file(nb::handle object);
/// A path, or a file object from where it stands.
Source to_source(const char* op, nb::handle file);
/// Runs `save` without the GIL, on a path or on a file object from where it stands.
void save_to(const char* op, nb::handle file, const std::function<void(const Destination&)>& save);

/// Bytes that are not UTF-8 become lone surrogates, as in file names.
nb::str to_text(std::string_view bytes);
std::string from_text(nb::handle text);

}  // namespace wootz::python
