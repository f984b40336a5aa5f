#pragma once

#include "cuda/libraries.h"
#include "cuda/recipe.h"

namespace wootz::cuda {

/// What TMA must know of an array of 16-bit units with four axes, the innermost first.
struct TensorMap {
  int buffer;
  int64_t first_byte;
  std::array<cuuint64_t, 4> lengths;
  /// In bytes, for all axes but the innermost.
  std::array<cuuint64_t, 3> strides;
  /// The lengths of what one instruction loads.
  std::array<cuuint32_t, 4> box;
  CUtensorMapSwizzle swizzle;
  CUtensorMapL2promotion promotion;
};

/// Adds a field that is encoded at each launch, since it holds the array's address.
inline void add_tensor_map(Fields& fields, std::string_view name, const TensorMap& map) {
  constexpr size_t kAlignment = 64;
  const auto encode = [map](char* to, const Arguments& arguments) {
    constexpr std::array<cuuint32_t, 4> kEveryElement{1, 1, 1, 1};
    check(driver().cuTensorMapEncodeTiled(reinterpret_cast<CUtensorMap*>(to), CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                          4, buffer_of(arguments, map.buffer) + map.first_byte,
                                          map.lengths.data(), map.strides.data(), map.box.data(),
                                          kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, map.swizzle,
                                          map.promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "describe a matrix to TMA");
  };
  fields.computed(name, "TensorMap", sizeof(CUtensorMap), kAlignment, encode);
}

}  // namespace wootz::cuda
