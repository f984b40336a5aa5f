#include <list>

#include "io/npy.h"
#include "io/output.h"
#include "io/zip.h"

namespace wootz::io {
namespace {

/// A new archive. libzip goes back to each member's header once it knows the checksum.
class ArchiveStream final : public ZipStream {
 public:
  ArchiveStream(Output& output, std::exception_ptr& failure) : ZipStream(failure), output_(output) {
    output.allow_overwrites();
  }

 private:
  zip_int64_t serve(zip_source_cmd_t command, void* data, zip_uint64_t length) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT: return describe(data, 0);
      case ZIP_SOURCE_SEEK_WRITE: return seek(position_, output_.size(), data, length);
      case ZIP_SOURCE_TELL_WRITE: return static_cast<zip_int64_t>(position_);
      case ZIP_SOURCE_WRITE: {
        const std::string_view bytes(static_cast<const char*>(data), length);
        const size_t old = std::min(length, output_.size() - position_);
        if (old > 0) output_.overwrite(position_, bytes.substr(0, old));
        output_.write(bytes.substr(old));
        position_ += length;
        return static_cast<zip_int64_t>(length);
      }
      default: return 0;
    }
  }

  Output& output_;
  zip_uint64_t position_ = 0;
};

/// The npy file of an array.
class MemberStream final : public ZipStream {
 public:
  MemberStream(const array& a, std::exception_ptr& failure)
      : ZipStream(failure), array_(a), header_(npy_header_for(a)) {}

 private:
  zip_int64_t serve(zip_source_cmd_t command, void* data, zip_uint64_t length) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
      case ZIP_SOURCE_STAT: return describe(data, header_.size() + array_.nbytes());
      case ZIP_SOURCE_OPEN:
        runs_.emplace(array_);
        run_ = header_;
        return 0;
      case ZIP_SOURCE_READ: {
        if (run_.empty()) run_ = runs_->next();
        const size_t count = run_.copy(static_cast<char*>(data), length);
        run_.remove_prefix(count);
        return static_cast<zip_int64_t>(count);
      }
      case ZIP_SOURCE_CLOSE: runs_.reset(); return 0;
      default: return 0;
    }
  }

  array array_;
  std::string header_;
  std::optional<Runs> runs_;
  std::string_view run_;
};

/// False if libzip fails.
bool add_member(zip_t* archive, const std::string& name, MemberStream& member, bool compressed) {
  // zlib's default, and NumPy's. libzip's own is the slowest.
  constexpr int kLevel = 6;
  if (name.find('\0') != std::string::npos) fail("savez: the name {} has a null character", excerpt(name));
  zip_source_t* source = member.new_source();
  const zip_int64_t index = zip_file_add(archive, (name + ".npy").c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_set_file_compression(archive, index, compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE,
                                                compressed ? kLevel : 0) == 0;
}

}  // namespace

void write_npz(const Destination& file, std::string_view extension, const NamedArrays& arrays,
               bool compressed) {
  eval_all(arrays);
  Output output(file, extension);
  if (arrays.empty()) {
    // Before 1.10, libzip cannot write an empty archive: the end of a directory, with every field zero.
    output.write("PK\5\6" + std::string(18, '\0'));
    return output.finish();
  }
  std::exception_ptr failure;
  ArchiveStream stream(output, failure);
  std::list<MemberStream> members;
  std::string cause;
  ZipArchive archive = open_zip(stream, ZIP_CREATE | ZIP_TRUNCATE, cause);
  const auto require = [&](bool succeeded) {
    if (failure) std::rethrow_exception(failure);
    if (!succeeded) fail<FileError>("savez: {}", archive ? zip_strerror(archive.get()) : cause);
  };
  require(archive != nullptr);
  for (const auto& [name, each] : arrays)
    require(add_member(archive.get(), name, members.emplace_back(each, failure), compressed));
  const bool closed = zip_close(archive.get()) == 0;
  // Closing has freed it.
  if (closed) std::ignore = archive.release();
  require(closed);
  output.finish();
}

}  // namespace wootz::io

void wootz::save_npz(const Destination& file, const NamedArrays& arrays, bool compressed) {
  io::write_npz(file, ".npz", arrays, compressed);
}
