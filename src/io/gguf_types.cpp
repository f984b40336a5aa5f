// ggml's tensor types. Those that are affine in groups of 32 are repacked as they are read. The rest
// are decoded by array ops over their raw blocks, and so on any device.

#include "io/gguf_types.h"

#include <cmath>
#include <cstring>

#include "runtime/runtime.h"
#include "wootz/operators.h"

namespace wootz::io {
namespace {

Records blocks_of(const GgufType& type, const GgufTensor& tensor, int64_t decoded_bytes,
                  Decoding::Convert convert = nullptr) {
  return {tensor.file,
          tensor.offset,
          element_count(tensor.shape) / type.block_elements,
          {type.block_bytes, decoded_bytes, convert}};
}

NamedArrays load_plain(const GgufType& type, const GgufTensor& tensor) {
  const Records records{tensor.file, tensor.offset, element_count(tensor.shape),
                        element_decoding(*type.dtype, tensor.big_endian)};
  return {{tensor.name, array_of(records, *type.dtype, tensor.shape, tensor.stream)}};
}

constexpr int kGroup = 32;

/// A block is a float16 scale, a float16 bias if it has one, and the codes.
template <int kBits, bool kStoresBias>
struct Affine {
  static constexpr int kCodeBytes = kGroup * kBits / 8;
  static constexpr int kCodesAt = kStoresBias ? 4 : 2;
  static constexpr int kBlockBytes = kCodesAt + kCodeBytes;

  /// Eight nibbles, each in the low half of a byte, side by side.
  static uint32_t packed(uint64_t bytes) {
    bytes &= 0x0F0F0F0F0F0F0F0F;
    bytes = (bytes | bytes >> 4) & 0x00FF00FF00FF00FF;
    bytes = (bytes | bytes >> 8) & 0x0000FFFF0000FFFF;
    return static_cast<uint32_t>(bytes | bytes >> 16);
  }

  static void codes(char* out, const char* in, int64_t blocks) {
    for (int64_t i = 0; i < blocks; ++i) {
      std::array<uint64_t, kCodeBytes / 8> words;
      std::memcpy(words.data(), in + i * kBlockBytes + kCodesAt, kCodeBytes);
      if constexpr (kBits == 8) {
        for (uint64_t& word : words) word ^= 0x8080808080808080;
      } else {
        // The low nibbles are the first 16 elements.
        words = {packed(words[0]) | uint64_t{packed(words[1])} << 32,
                 packed(words[0] >> 4) | uint64_t{packed(words[1] >> 4)} << 32};
      }
      std::memcpy(out + i * kCodeBytes, words.data(), kCodeBytes);
    }
  }

  template <int kAt>
  static void halves(char* out, const char* in, int64_t blocks) {
    for (int64_t i = 0; i < blocks; ++i) std::memcpy(out + 2 * i, in + i * kBlockBytes + kAt, 2);
  }

  static NamedArrays load(const GgufType& type, const GgufTensor& tensor) {
    const auto part = [&](Dtype dtype, int64_t bytes, Decoding::Convert convert) {
      Shape shape = tensor.shape;
      shape.back() = shape.back() / kGroup * bytes / static_cast<int64_t>(size_of(dtype));
      return array_of(blocks_of(type, tensor, bytes, convert), dtype, shape, tensor.stream);
    };
    const array scales = part(float16, 2, halves<0>);
    const array biases = kStoresBias ? part(float16, 2, halves<2>)
                                     : multiply(scales, array(-(1 << (kBits - 1)), float16), tensor.stream);
    constexpr std::string_view kSuffix = ".weight";
    std::string stem = tensor.name;
    if (stem.ends_with(kSuffix)) stem.resize(stem.size() - kSuffix.size());
    return {{tensor.name, part(uint32, kCodeBytes, codes)},
            {stem + ".scales", scales},
            {stem + ".biases", biases}};
  }
};

/// The raw blocks of a tensor, as arrays with the shape (blocks, axes...). A format splits the elements
/// of a block into axes along which both the byte and the bit of each field are affine.
class Blocks {
 public:
  Blocks(const GgufType& type, const GgufTensor& tensor)
      : block_bytes_(type.block_bytes),
        count_(element_count(tensor.shape) / type.block_elements),
        bytes_(blocks_of(type, tensor, type.block_bytes).buffer()),
        stream_(tensor.stream) {}

  void split(const Shape& axes) { axes_ = axes; }

  /// The float16 at byte `at` of each block, in float32.
  array half(int64_t at) const { return astype(field(float16, at, Strides(axes_.size(), 0)), float32); }
  /// The bytes from `at` on, with a step along each axis.
  array bytes(int64_t at, const Strides& steps, Dtype dtype = uint8) const {
    return astype(field(dtype, at, steps), int32);
  }
  /// `width` bits of each of those bytes, from a bit that has a step along each axis too.
  array bits(int64_t at, const Strides& steps, int width, const Strides& bit_steps, int first_bit = 0) const {
    array shift(first_bit);
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      if (bit_steps[axis] != 0) shift = shift + index(axis) * static_cast<int>(bit_steps[axis]);
    }
    return (bytes(at, steps) >> shift) & ((1 << width) - 1);
  }
  array index(size_t axis) const {
    Shape shape(axes_.size(), 1);
    shape[axis] = axes_[axis];
    return reshape(arange(axes_[axis]), shape);
  }

 private:
  array field(Dtype dtype, int64_t at, const Strides& steps) const {
    const auto item = static_cast<int64_t>(size_of(dtype));
    Shape shape{count_};
    Layout layout{{block_bytes_ / item}, at / item};
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      shape.push_back(steps[axis] == 0 ? 1 : axes_[axis]);
      layout.strides.push_back(steps[axis]);
    }
    return make_evaluated({bytes_, std::move(layout)}, dtype, std::move(shape), stream_);
  }

  int64_t block_bytes_;
  int64_t count_;
  std::shared_ptr<Buffer> bytes_;
  Stream stream_;
  Shape axes_;
};

/// A scale, maybe a minimum, 32 high bits, and the nibbles.
array five_bit_codes(Blocks& b, int64_t at) {
  b.split({2, 2, 8});
  return b.bits(at + 4, {0, 8, 1}, 4, {4, 0, 0}) | b.bits(at, {2, 1, 0}, 1, {0, 0, 1}) << 4;
}

array decode_q5_0(Blocks& b) {
  const array codes = five_bit_codes(b, 2);
  return b.half(0) * (codes - 16);
}

array decode_q5_1(Blocks& b) {
  const array codes = five_bit_codes(b, 4);
  return b.half(0) * codes + b.half(2);
}

array decode_q2_k(Blocks& b) {
  b.split({2, 4, 2, 16});
  const array packed = b.bytes(0, {8, 2, 1, 0});
  return b.half(80) * (packed & 15) * b.bits(16, {32, 0, 16, 1}, 2, {0, 2, 0, 0}) -
         b.half(82) * (packed >> 4);
}

array decode_q3_k(Blocks& b) {
  b.split({2, 2, 2, 2, 16});
  const array scales =
      b.bits(96, {0, 4, 2, 1, 0}, 4, {4, 0, 0, 0, 0}) | b.bits(104, {0, 0, 2, 1, 0}, 2, {4, 2, 0, 0, 0}) << 4;
  const array codes = b.bits(32, {32, 0, 0, 16, 1}, 2, {0, 4, 2, 0, 0}) |
                      b.bits(0, {0, 0, 0, 16, 1}, 1, {4, 2, 1, 0, 0}) << 2;
  return b.half(108) * (scales - 32) * (codes - 4);
}

/// For Q4_K and Q5_K, whose eight groups of 32 each have a scale and a minimum of six bits. Those of
/// the first four groups are whole in a byte, whose two spare bits go to the last four.
array scaled_groups(const Blocks& b, const array& codes) {
  const Strides group = {0, 2, 1, 0};
  const auto six_bits = [&](int64_t at, int nibble) {
    const array own = b.bytes(at, group);
    return where(b.index(0) == 0, own & 63, b.bits(12, group, 4, {0, 0, 0, 0}, nibble) | (own >> 6) << 4);
  };
  return b.half(0) * six_bits(4, 0) * codes - b.half(2) * six_bits(8, 4);
}

array decode_q4_k(Blocks& b) {
  b.split({2, 2, 2, 32});
  return scaled_groups(b, b.bits(16, {64, 32, 0, 1}, 4, {0, 0, 4, 0}));
}

array decode_q5_k(Blocks& b) {
  b.split({2, 2, 2, 32});
  return scaled_groups(
      b, b.bits(48, {64, 32, 0, 1}, 4, {0, 0, 4, 0}) | b.bits(16, {0, 0, 0, 1}, 1, {4, 2, 1, 0}) << 4);
}

array decode_q6_k(Blocks& b) {
  b.split({2, 2, 2, 2, 16});
  const array codes = b.bits(0, {64, 0, 32, 16, 1}, 4, {0, 4, 0, 0, 0}) |
                      b.bits(128, {32, 0, 0, 16, 1}, 2, {0, 4, 2, 0, 0}) << 4;
  return b.half(208) * b.bytes(192, {8, 4, 2, 1, 0}, int8) * (codes - 32);
}

/// The values that the nibbles of IQ4_NL and IQ4_XS stand for.
array nonlinear(const array& codes) {
  return take(array({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, float32),
              codes);
}

array decode_iq4_nl(Blocks& b) {
  b.split({2, 16});
  return b.half(0) * nonlinear(b.bits(2, {0, 1}, 4, {4, 0}));
}

array decode_iq4_xs(Blocks& b) {
  b.split({2, 2, 2, 2, 16});
  const array scales =
      b.bits(4, {2, 1, 0, 0, 0}, 4, {0, 0, 4, 0, 0}) | b.bits(2, {1, 0, 0, 0, 0}, 2, {0, 4, 2, 0, 0}) << 4;
  return b.half(0) * (scales - 32) * nonlinear(b.bits(8, {64, 32, 16, 0, 1}, 4, {0, 0, 0, 4, 0}));
}

array decode_tq2_0(Blocks& b) {
  b.split({2, 4, 32});
  return b.half(64) * (b.bits(0, {32, 0, 1}, 2, {0, 2, 0}) - 1);
}

array decode_mxfp4(Blocks& b) {
  b.split({2, 16});
  // Elements are doubled and scales halved, so that the largest scale is finite.
  std::vector<float> scales(256);
  for (int byte = 0; byte < std::ssize(scales); ++byte) scales[byte] = std::ldexp(1.0F, byte - 128);
  const array elements({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, float32);
  return take(array(scales, {256}), b.bytes(0, {0, 0})) * take(elements, b.bits(1, {0, 1}, 4, {4, 0}));
}

template <array (*kDecode)(Blocks&)>
NamedArrays load_decoded(const GgufType& type, const GgufTensor& tensor) {
  const runtime::StreamOverride here(tensor.stream);
  Blocks blocks(type, tensor);
  return {{tensor.name, reshape(astype(kDecode(blocks), float16), tensor.shape)}};
}

constexpr GgufType kTypes[] = {
    {0, "F32", 1, 4, load_plain, float32},
    {1, "F16", 1, 2, load_plain, float16},
    {2, "Q4_0", 32, 18, Affine<4, false>::load},
    {3, "Q4_1", 32, 20, Affine<4, true>::load},
    {6, "Q5_0", 32, 22, load_decoded<decode_q5_0>},
    {7, "Q5_1", 32, 24, load_decoded<decode_q5_1>},
    {8, "Q8_0", 32, 34, Affine<8, false>::load},
    {10, "Q2_K", 256, 84, load_decoded<decode_q2_k>},
    {11, "Q3_K", 256, 110, load_decoded<decode_q3_k>},
    {12, "Q4_K", 256, 144, load_decoded<decode_q4_k>},
    {13, "Q5_K", 256, 176, load_decoded<decode_q5_k>},
    {14, "Q6_K", 256, 210, load_decoded<decode_q6_k>},
    {20, "IQ4_NL", 32, 18, load_decoded<decode_iq4_nl>},
    {23, "IQ4_XS", 256, 136, load_decoded<decode_iq4_xs>},
    {24, "I8", 1, 1, load_plain, int8},
    {25, "I16", 1, 2, load_plain, int16},
    {26, "I32", 1, 4, load_plain, int32},
    {27, "I64", 1, 8, load_plain, int64},
    {28, "F64", 1, 8, load_plain, float64},
    {30, "BF16", 1, 2, load_plain, bfloat16},
    {35, "TQ2_0", 256, 66, load_decoded<decode_tq2_0>},
    {39, "MXFP4", 32, 17, load_decoded<decode_mxfp4>},
};

}  // namespace

std::span<const GgufType> gguf_types() { return kTypes; }

}  // namespace wootz::io
