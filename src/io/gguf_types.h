#pragma once

#include "io/input.h"

namespace wootz::io {

/// A tensor's place in a GGUF file. Its shape is ours: the last axis is the adjacent one.
struct GgufTensor {
  std::shared_ptr<Reader> file;
  std::string name;
  Shape shape;
  uint64_t offset;
  Stream stream;
  bool big_endian;
};

/// One of ggml's types. Each stores runs of `block_elements` along the last axis in `block_bytes`.
struct GgufType {
  uint32_t number;
  std::string_view name;
  int64_t block_elements;
  int64_t block_bytes;
  /// The arrays that a tensor of this type gives.
  NamedArrays (*load)(const GgufType& type, const GgufTensor& tensor);
  /// Set for a type without blocks.
  std::optional<Dtype> dtype;
};

std::span<const GgufType> gguf_types();

}  // namespace wootz::io
