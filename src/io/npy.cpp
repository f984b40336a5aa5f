#include "io/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/util.h"
#include "io/output.h"
#include "wootz/eval.h"

namespace wootz::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
// All that version 1 can hold. A header with kMaxRank axes needs under 2,000.
constexpr uint32_t kMaxNpyHeaderBytes = 65535;
// In the order of Dtype. NumPy has no bfloat16: MLX and ml_dtypes store it as two opaque bytes.
constexpr std::array<std::string_view, kDtypeCount> kTypeCodes = {"b1", "u1", "u2", "u4", "u8", "i1", "i2",
                                                                  "i4", "i8", "f2", "f4", "f8", "V2", "c8"};

template <bool kBigEndian>
void narrow_complex(char* out, const char* in, int64_t count) {
  for (int64_t i = 0; i < 2 * count; ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, in + i * sizeof(bits), sizeof(bits));
    const auto part = static_cast<float>(std::bit_cast<double>(kBigEndian ? __builtin_bswap64(bits) : bits));
    std::memcpy(out + i * sizeof(part), &part, sizeof(part));
  }
}

/// Walks the Python literal of a header.
class Literal {
 public:
  Literal(const Reader& file, std::string_view text) : file_(file), rest_(text) {}

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }
  void expect(std::string_view token) {
    if (!accept(token)) unexpected(excerpt(token));
  }
  /// Takes the comma after an item, unless `closer` comes at once.
  void end_item(std::string_view closer) {
    if (!accept(",") && !rest_.starts_with(closer)) unexpected("a comma");
  }

  std::string_view string() {
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) unexpected("a string");
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }
  bool boolean() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }
  Shape shape() {
    Shape lengths;
    for (expect("("); !accept(")"); end_item(")")) {
      int64_t length = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), length);
      if (error != std::errc()) unexpected("a length");
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2 wrote it.
      lengths.push_back(length);
    }
    return lengths;
  }

 private:
  [[noreturn]] void unexpected(std::string_view wanted) const {
    reject(file_, "its header is damaged: expected {} at {}", wanted, excerpt(rest_));
  }

  const Reader& file_;
  std::string_view rest_;
};

void parse_type(const Reader& file, Literal& literal, NpyHeader& header) {
  if (literal.accept("[")) reject(file, "it holds a structured array, which has no dtype here");
  const std::string_view descr = literal.string();
  const bool big_endian = descr.starts_with('>');
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  if (code == "c16") {
    header.dtype = complex64;
    header.decoding = {16, 8, big_endian ? narrow_complex<true> : narrow_complex<false>};
    return;
  }
  const auto* found = std::ranges::find(kTypeCodes, code);
  if (found == kTypeCodes.end()) reject(file, "NumPy's type {} has no dtype here", excerpt(descr));
  header.dtype = static_cast<Dtype>(found - kTypeCodes.begin());
  header.decoding = element_decoding(header.dtype, big_endian);
}

void parse_fields(const Reader& file, std::string_view text, NpyHeader& header) {
  constexpr unsigned kAllFields = 0b111;
  unsigned seen = 0;
  Literal literal(file, text);
  for (literal.expect("{"); !literal.accept("}"); literal.end_item("}")) {
    const std::string_view key = literal.string();
    literal.expect(":");
    if (key == "descr") {
      parse_type(file, literal, header);
      seen |= 1;
    } else if (key == "fortran_order") {
      header.fortran_order = literal.boolean();
      seen |= 2;
    } else if (key == "shape") {
      header.shape = literal.shape();
      seen |= 4;
    } else {
      reject(file, "its header has the unknown key {}", excerpt(key));
    }
  }
  if (seen != kAllFields) reject(file, "its header lacks one of descr, fortran_order and shape");
}

}  // namespace

NpyHeader::NpyHeader(Reader& file) {
  const std::string start = read_range(file, "the signature", 0, kMagic.size() + 2);
  if (!start.starts_with(kMagic)) reject(file, "it is not an npy file: it starts with {}", excerpt(start));
  const int version = static_cast<uint8_t>(start[kMagic.size()]);
  if (version < 1 || version > 3) reject(file, "expected npy version 1, 2 or 3, got {}", version);
  const std::string field = read_range(file, "the header's length", start.size(), version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, field.data(), field.size());
  if (length > kMaxNpyHeaderBytes)
    reject(file, "its header claims {} bytes, and the limit is {}", length, kMaxNpyHeaderBytes);
  parse_fields(file, read_range(file, "the header", start.size() + field.size(), length), *this);
  data_offset = start.size() + field.size() + length;
  const int64_t count = require_shape(file, "the array", shape);
  require_range(file, "shape " + to_string(shape), data_offset, count * decoding.stored_bytes);
}

Records NpyHeader::records(std::shared_ptr<Reader> file) const {
  return {std::move(file), data_offset, element_count(shape), decoding};
}

array NpyHeader::array_over(std::shared_ptr<Buffer> elements, Stream stream) const {
  Shape stored = shape;
  if (fortran_order) std::ranges::reverse(stored);
  Strides strides = row_major_strides(stored);
  if (fortran_order) std::ranges::reverse(strides);
  return make_evaluated({std::move(elements), {std::move(strides)}}, dtype, shape, stream);
}

std::string npy_header_for(const array& a) {
  constexpr int64_t kAlignment = 64;
  constexpr int64_t kPrefixBytes = kMagic.size() + 4;
  // MLX finds the fields by their positions, so the order and the spaces are NumPy's.
  const std::string fields =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }}", a.itemsize() == 1 ? '|' : '<',
                  kTypeCodes[static_cast<int>(a.dtype())], to_string(a.shape()));
  const int64_t length = round_up(kPrefixBytes + std::ssize(fields) + 1, kAlignment) - kPrefixBytes;
  return std::string(kMagic) + std::string{1, 0, static_cast<char>(length), static_cast<char>(length >> 8)} +
         fmt::format("{:<{}}\n", fields, length - 1);
}

}  // namespace wootz::io

namespace wootz {

array load_npy(const Source& file, Where s) {
  const io::NpyHeader header(*file.reader());
  return header.array_over(header.records(file.reader()).buffer(), to_stream(s));
}

void save_npy(const Destination& file, const array& a) {
  eval(a);
  io::Output output(file, ".npy");
  output.write(io::npy_header_for(a));
  output.write_elements(a);
  output.finish();
}

}  // namespace wootz
