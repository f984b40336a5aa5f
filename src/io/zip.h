#pragma once

#include <zip.h>

#include <exception>
#include <memory>

namespace wootz::io {

/// Bytes that libzip reaches through a callback. It must outlive the archive that uses it.
class ZipStream {
 public:
  /// No exception may cross libzip, so one that `serve` throws is left in `failure`.
  explicit ZipStream(std::exception_ptr& failure) : failure_(failure) {}
  ZipStream(const ZipStream&) = delete;
  ZipStream& operator=(const ZipStream&) = delete;
  virtual ~ZipStream() = default;

  zip_source_t* new_source() {
    zip_source_t* source = zip_source_function_create(callback, this, nullptr);
    if (source == nullptr) throw std::bad_alloc();
    return source;
  }

 protected:
  /// Answers as a zip_source_callback does.
  virtual zip_int64_t serve(zip_source_cmd_t command, void* data, zip_uint64_t length) = 0;

  static zip_int64_t describe(void* data, zip_uint64_t size) {
    auto* stat = static_cast<zip_stat_t*>(data);
    stat->size = size;
    stat->valid |= ZIP_STAT_SIZE;
    return sizeof(*stat);
  }
  zip_int64_t seek(zip_uint64_t& position, zip_uint64_t size, void* data, zip_uint64_t length) {
    const zip_int64_t target = zip_source_seek_compute_offset(position, size, data, length, &error_);
    if (target < 0) return -1;
    position = target;
    return 0;
  }

  zip_error_t error_{};

 private:
  static zip_int64_t callback(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto& self = *static_cast<ZipStream*>(state);
    if (command == ZIP_SOURCE_ERROR) return zip_error_to_data(&self.error_, data, length);
    try {
      return self.serve(command, data, length);
    } catch (...) {
      self.failure_ = std::current_exception();
      zip_error_set(&self.error_, ZIP_ER_CANCELLED, 0);
      return -1;
    }
  }

  std::exception_ptr& failure_;
};

struct ZipCloser {
  void operator()(zip_t* archive) const { zip_discard(archive); }
  void operator()(zip_file_t* entry) const { zip_fclose(entry); }
};
using ZipArchive = std::unique_ptr<zip_t, ZipCloser>;

/// Null if it fails, and then `cause` says why.
inline ZipArchive open_zip(ZipStream& stream, int flags, std::string& cause) {
  zip_error_t error{};
  zip_source_t* source = stream.new_source();
  ZipArchive archive(zip_open_from_source(source, flags, &error));
  if (archive == nullptr) {
    zip_source_free(source);
    cause = zip_error_strerror(&error);
  }
  zip_error_fini(&error);
  return archive;
}

}  // namespace wootz::io
