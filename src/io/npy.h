#pragma once

#include "io/input.h"

namespace wootz::io {

/// What the header of an npy file says.
struct NpyHeader {
  /// Reads it, and checks that the file holds all the elements.
  explicit NpyHeader(Reader& file);

  Records records(std::shared_ptr<Reader> file) const;
  array array_over(std::shared_ptr<Buffer> elements, Stream stream) const;

  Dtype dtype{};
  Decoding decoding;
  Shape shape;
  bool fortran_order = false;
  uint64_t data_offset = 0;
};

/// All that comes before the elements of `a`.
std::string npy_header_for(const array& a);
/// `save_npz`, under any extension.
void write_npz(const Destination& file, std::string_view extension, const NamedArrays& arrays,
               bool compressed);

}  // namespace wootz::io
