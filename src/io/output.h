#pragma once

// What every format needs in order to save: a file that appears whole, and the bytes of arrays.

#include "io/descriptor.h"

namespace wootz::io {

/// A save in progress. A path keeps what it had until `finish`, and for good if that never comes.
class Output {
 public:
  /// `extension` is added to a path that lacks it.
  Output(const Destination& destination, std::string_view extension);
  ~Output();

  void write(std::string_view bytes);
  template <class T>
  void write_number(T value) {
    write({reinterpret_cast<const char*>(&value), sizeof(value)});
  }
  /// Its elements, row-major.
  void write_elements(const array& a);
  void pad_to(uint64_t alignment);

  uint64_t size() const { return flushed_ + pending_.size(); }
  /// Holds back what cannot be changed once it is sent, so that `overwrite` works. Call it first.
  void allow_overwrites() { hold_all_ = temporary_.empty(); }
  /// Replaces bytes that were written.
  void overwrite(uint64_t offset, std::string_view bytes);

  /// For a path, it returns once the file is on the disk.
  void finish();

 private:
  void open_beside_target();
  void replace_target();
  void send(std::string_view bytes);
  void flush();

  Writer* writer_ = nullptr;
  /// As the user spelled it, and with its links followed.
  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  Descriptor file_;
  std::string pending_;
  uint64_t flushed_ = 0;
  bool hold_all_ = false;
};

/// The row-major bytes of an array, run by run. What is not on the host is never there whole.
class Runs {
 public:
  explicit Runs(const array& a);
  /// Empty at the end. It is valid until the next call.
  std::string_view next();

 private:
  array flat_;
  int64_t done_ = 0;
  std::string staging_;
};

/// Evaluates them together, so that they share their work.
void eval_all(const NamedArrays& arrays);

}  // namespace wootz::io
