#pragma once

// What every parser needs: errors that name the file, limits, and arrays over ranges of it.

#include <bit>

#include "core/error.h"
#include "runtime/deferred.h"
#include "wootz/io.h"

namespace wootz::io {

static_assert(std::endian::native == std::endian::little);

/// The most that may come before the data of a safetensors or GGUF file. It is safetensors' own limit.
inline constexpr uint64_t kMaxHeaderBytes = 100'000'000;

/// Throws a FileError that says which file cannot be loaded.
[[noreturn]] void reject(const Reader& file, std::string_view cause);
template <class First, class... Rest>
[[noreturn]] void reject(const Reader& file, fmt::format_string<First, Rest...> cause, First&& first,
                         Rest&&... rest) {
  reject(file, fmt::format(cause, std::forward<First>(first), std::forward<Rest>(rest)...));
}
/// Text from a file, quoted and cut to fit in a message.
std::string excerpt(std::string_view text);

/// Rejects a file that ends before the range does.
void require_range(const Reader& file, std::string_view what, uint64_t offset, uint64_t bytes);
std::string read_range(Reader& file, std::string_view what, uint64_t offset, uint64_t bytes);
/// Rejects a shape that no array can have.
int64_t require_shape(const Reader& file, std::string_view what, const Shape& shape);

struct Extent {
  uint64_t offset;
  uint64_t bytes;
  std::string_view name;
};
/// Rejects tensors that share bytes, with which a small file could ask for any amount of memory.
void require_disjoint(const Reader& file, std::vector<Extent> extents);

/// How records in a file become an array's bytes.
struct Decoding {
  using Convert = void (*)(char* out, const char* in, int64_t records);

  int64_t stored_bytes = 1;
  int64_t decoded_bytes = 1;
  /// Null if they are the same. `out` is `in` where the two sizes are equal.
  Convert convert = nullptr;
};
Decoding element_decoding(Dtype dtype, bool big_endian = false);

/// Adjacent records of a file.
struct Records {
  std::shared_ptr<Reader> file;
  uint64_t offset;
  int64_t count;
  Decoding decoding;

  /// Decodes them into `whole`, piece by piece.
  runtime::Deferred deferred() const;
  /// Filled now, unless the file is lazy.
  std::shared_ptr<Buffer> buffer() const;
};

/// A buffer that is filled later, or else now and by this thread alone.
std::shared_ptr<Buffer> buffer_of(runtime::Deferred contents, bool lazy);
/// A row-major array of the records.
array array_of(const Records& records, Dtype dtype, const Shape& shape, Stream stream);

}  // namespace wootz::io
