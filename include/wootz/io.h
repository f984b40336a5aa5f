#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <variant>

#include "wootz/errors.h"
#include "wootz/ops.h"

// Loading from a path reads the header and keeps the file open; each array is read when it is first
// needed. Saving to a path adds a missing extension, and replaces the file in one step.
namespace wootz {

/// Bytes to load from.
class Reader {
 public:
  virtual ~Reader() = default;
  /// What errors call it.
  virtual std::string name() const = 0;
  virtual uint64_t size() const = 0;
  /// Fills `out` or throws. The range lies within `size()`.
  virtual void read(uint64_t offset, std::span<char> out) = 0;
  /// Whether arrays may keep the reader and call it later, from several threads at once.
  virtual bool lazy() const { return false; }
};

/// Where saved bytes go, in order.
class Writer {
 public:
  virtual ~Writer() = default;
  virtual void write(std::string_view bytes) = 0;
};

/// What to load: a path, or a reader.
class Source {
 public:
  Source(const std::filesystem::path& path);
  Source(const std::string& path) : Source(std::filesystem::path(path)) {}
  Source(const char* path) : Source(std::filesystem::path(path)) {}
  template <std::derived_from<Reader> R>
  Source(std::shared_ptr<R> reader) : reader_(std::move(reader)) {}
  static Source from_bytes(std::string bytes, std::string name = "<bytes>");

  const std::shared_ptr<Reader>& reader() const { return reader_; }

 private:
  std::shared_ptr<Reader> reader_;
};

using Destination = std::variant<std::filesystem::path, std::reference_wrapper<Writer>>;
using NamedArrays = std::map<std::string, array>;

struct Safetensors {
  NamedArrays arrays;
  std::map<std::string, std::string> metadata;
};

struct Gguf {
  /// A number is a 0-d array, and a list of numbers a 1-d one.
  using Value = std::variant<array, std::string, std::vector<std::string>>;

  NamedArrays arrays;
  std::map<std::string, Value> metadata;
};

array load_npy(const Source& file, Where s = {});
NamedArrays load_npz(const Source& file, Where s = {});
Safetensors load_safetensors(const Source& file, Where s = {});
/// A tensor `x.weight` of type Q4_0, Q4_1 or Q8_0 comes with `x.scales` and `x.biases`, as `quantize`
/// gives them for groups of 32. Other block types are decoded to float16.
Gguf load_gguf(const Source& file, Where s = {});

void save_npy(const Destination& file, const array& a);
void save_npz(const Destination& file, const NamedArrays& arrays, bool compressed = false);
void save_safetensors(const Destination& file, const Safetensors& contents);
void save_gguf(const Destination& file, const Gguf& contents);

}  // namespace wootz
