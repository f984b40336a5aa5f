#include "io/input.h"

#include <algorithm>

#include "core/util.h"
#include "runtime/runtime.h"

namespace wootz::io {
namespace {

// Whole huge pages, so that no two threads fault on one, and a run long enough for read-ahead.
constexpr int64_t kPieceBytes = 8 << 20;
// Records that are converted pass through the cache in steps of this size.
constexpr int64_t kStepBytes = 128 << 10;

template <int kBytes>
void reverse_bytes(char* out, const char* /*in*/, int64_t count) {
  for (int64_t i = 0; i < count; ++i) std::reverse(out + i * kBytes, out + (i + 1) * kBytes);
}

void reverse_complex(char* out, const char* in, int64_t count) { reverse_bytes<4>(out, in, 2 * count); }

/// Kernels rely on a bool being 0 or 1.
void normalize_bools(char* out, const char* in, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<char>(in[i] != 0);
}

void read_records(const Records& records, char* whole, int64_t first, int64_t last) {
  const auto [stored, decoded, convert] = records.decoding;
  const int64_t step = convert == nullptr ? last - first : ceil_div(kStepBytes, stored);
  std::vector<char> staging(stored == decoded ? 0 : std::min(step, last - first) * stored);
  for (int64_t at = first; at < last; at += step) {
    const int64_t count = std::min(step, last - at);
    char* out = whole + at * decoded;
    char* in = staging.empty() ? out : staging.data();
    records.file->read(records.offset + at * stored, {in, static_cast<size_t>(count * stored)});
    if (convert != nullptr) convert(out, in, count);
  }
}

}  // namespace

void reject(const Reader& file, std::string_view cause) {
  fail<FileError>("cannot load {}: {}", file.name(), cause);
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 120;
  return fmt::format("{:?}{}", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
}

void require_range(const Reader& file, std::string_view what, uint64_t offset, uint64_t bytes) {
  if (offset > file.size() || bytes > file.size() - offset) {
    reject(file, "it is truncated: {} needs {} bytes from byte {}, and the file has {}", what, bytes, offset,
           file.size());
  }
}

std::string read_range(Reader& file, std::string_view what, uint64_t offset, uint64_t bytes) {
  require_range(file, what, offset, bytes);
  std::string text(bytes, '\0');
  file.read(offset, text);
  return text;
}

int64_t require_shape(const Reader& file, std::string_view what, const Shape& shape) {
  try {
    return checked_element_count(what, shape);
  } catch (const std::invalid_argument& error) {
    reject(file, error.what());
  }
}

void require_disjoint(const Reader& file, std::vector<Extent> extents) {
  std::erase_if(extents, [](const Extent& each) { return each.bytes == 0; });
  std::ranges::sort(extents, {}, &Extent::offset);
  for (size_t i = 1; i < extents.size(); ++i) {
    if (extents[i].offset - extents[i - 1].offset < extents[i - 1].bytes)
      reject(file, "tensors {} and {} overlap", excerpt(extents[i - 1].name), excerpt(extents[i].name));
  }
}

Decoding element_decoding(Dtype dtype, bool big_endian) {
  const auto item = static_cast<int64_t>(size_of(dtype));
  if (dtype == bool_) return {item, item, normalize_bools};
  if (!big_endian || item == 1) return {item, item};
  if (dtype == complex64) return {item, item, reverse_complex};
  return {item, item, item == 2 ? reverse_bytes<2> : item == 4 ? reverse_bytes<4> : reverse_bytes<8>};
}

runtime::Deferred Records::deferred() const {
  const int64_t per_piece = ceil_div(kPieceBytes, decoding.decoded_bytes);
  return {static_cast<size_t>(count * decoding.decoded_bytes), ceil_div(count, per_piece),
          [records = *this, per_piece](char* whole, int64_t piece) {
            read_records(records, whole, piece * per_piece, std::min((piece + 1) * per_piece, records.count));
          }};
}

std::shared_ptr<Buffer> Records::buffer() const { return buffer_of(deferred(), file->lazy()); }

std::shared_ptr<Buffer> buffer_of(runtime::Deferred contents, bool lazy) {
  if (lazy || contents.bytes == 0) return runtime::deferred_buffer(std::move(contents));
  auto buffer = runtime::new_buffer(Device::cpu, contents.bytes);
  for (int64_t piece = 0; piece < contents.pieces; ++piece)
    contents.fill(buffer->on(Device::cpu).data(), piece);
  return buffer;
}

array array_of(const Records& records, Dtype dtype, const Shape& shape, Stream stream) {
  return make_evaluated({records.buffer(), {row_major_strides(shape)}}, dtype, shape, stream);
}

}  // namespace wootz::io
