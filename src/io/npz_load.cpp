#include <utility>

#include "io/npy.h"
#include "io/zip.h"

namespace wootz::io {
namespace {

/// An open npz file. It serves one thread at a time: the loader, then whoever has the evaluation lock.
class Archive final : ZipStream {
 public:
  explicit Archive(std::shared_ptr<Reader> reader) : ZipStream(failure_), file(std::move(reader)) {
    std::string cause;
    // To libzip an empty file is an empty archive.
    require_range(*file, "a zip directory", 0, 1);
    zip = open_zip(*this, ZIP_RDONLY, cause);
    if (zip == nullptr) give_up(*file, "it is truncated or not an npz file: " + cause);
  }

  /// After libzip has failed.
  [[noreturn]] void give_up(const Reader& part, std::string_view cause) {
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    reject(part, cause);
  }

  const std::shared_ptr<Reader> file;
  ZipArchive zip;

 private:
  zip_int64_t serve(zip_source_cmd_t command, void* data, zip_uint64_t length) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT: return describe(data, file->size());
      case ZIP_SOURCE_SEEK: return seek(position_, file->size(), data, length);
      case ZIP_SOURCE_TELL: return static_cast<zip_int64_t>(position_);
      case ZIP_SOURCE_READ: {
        const uint64_t count = std::min(length, file->size() - position_);
        file->read(position_, {static_cast<char*>(data), count});
        position_ += count;
        return static_cast<zip_int64_t>(count);
      }
      default: return 0;
    }
  }

  std::exception_ptr failure_;
  zip_uint64_t position_ = 0;
};

/// One member of an archive, which can only be read forward.
class Member final : public Reader {
 public:
  Member(std::shared_ptr<Archive> archive, const zip_stat_t& entry)
      : archive_(std::move(archive)),
        entry_(entry),
        open_(zip_fopen_index(archive_->zip.get(), entry.index, 0)) {
    if (open_ == nullptr) archive_->give_up(*this, zip_strerror(archive_->zip.get()));
  }

  std::string name() const override {
    return fmt::format("{} in {}", excerpt(entry_.name), archive_->file->name());
  }
  uint64_t size() const override { return entry_.size; }

  void read(uint64_t offset, std::span<char> out) override {
    skip_to(offset);
    // The checksum is taken while a step is still in the cache.
    constexpr size_t kStep = 256 << 10;
    while (!out.empty()) {
      const size_t count = advance(out.first(std::min(kStep, out.size())));
      if (count == 0) reject(*this, "it ends after {} of its {} bytes", position_, size());
      out = out.subspan(count);
    }
  }

  /// Reads past the end, where libzip compares the checksum.
  void verify() {
    skip_to(size());
    char extra = 0;
    if (advance({&extra, 1}) > 0) reject(*this, "it has more than the {} bytes that it claims", size());
  }

 private:
  size_t advance(std::span<char> out) {
    const zip_int64_t count = zip_fread(open_.get(), out.data(), out.size());
    if (count < 0) archive_->give_up(*this, zip_file_strerror(open_.get()));
    position_ += count;
    return count;
  }

  void skip_to(uint64_t offset) {
    constexpr uint64_t kStep = 4096;
    while (position_ < offset) read_range(*this, "a gap", position_, std::min(kStep, offset - position_));
  }

  std::shared_ptr<Archive> archive_;
  zip_stat_t entry_;
  std::unique_ptr<zip_file_t, ZipCloser> open_;
  uint64_t position_ = 0;
};

/// Rejects sizes that the file cannot hold. `unclaimed` is what the members before have left of it.
void check_sizes(const Reader& file, const zip_stat_t& entry, uint64_t& unclaimed) {
  // Deflate's longest match is 258 bytes, and costs at least two bits.
  constexpr uint64_t kBestRatio = 1032;
  if (entry.comp_method != ZIP_CM_STORE && entry.comp_method != ZIP_CM_DEFLATE)
    reject(file, "{} has compression method {}, and NumPy's is deflate", excerpt(entry.name),
           entry.comp_method);
  const uint64_t least = entry.comp_method == ZIP_CM_STORE ? entry.size : entry.size / kBestRatio;
  if (entry.comp_size > unclaimed || entry.comp_size < least)
    reject(file, "{} claims {} bytes, more than the file can hold", excerpt(entry.name), entry.size);
  unclaimed -= entry.comp_size;
}

array load_member(const std::shared_ptr<Archive>& archive, const zip_stat_t& entry, Stream stream) {
  Member start(archive, entry);
  const NpyHeader header(start);
  const auto fill = [archive, entry, header](char* whole, int64_t /*piece*/) {
    const auto member = std::make_shared<Member>(archive, entry);
    const runtime::Deferred elements = header.records(member).deferred();
    for (int64_t piece = 0; piece < elements.pieces; ++piece) elements.fill(whole, piece);
    member->verify();
  };
  const size_t bytes = element_count(header.shape) * size_of(header.dtype);
  return header.array_over(buffer_of({bytes, 1, fill}, archive->file->lazy()), stream);
}

}  // namespace
}  // namespace wootz::io

namespace wootz {

NamedArrays load_npz(const Source& file, Where s) {
  constexpr std::string_view kSuffix = ".npy";
  const auto archive = std::make_shared<io::Archive>(file.reader());
  const Reader& reader = *file.reader();
  uint64_t unclaimed = reader.size();
  NamedArrays arrays;
  for (int64_t index = 0; index < zip_get_num_entries(archive->zip.get(), 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive->zip.get(), index, 0, &entry) != 0)
      archive->give_up(reader, zip_strerror(archive->zip.get()));
    std::string_view name = entry.name;
    if (name.ends_with('/')) continue;
    if (name.ends_with(kSuffix)) name.remove_suffix(kSuffix.size());
    io::check_sizes(reader, entry, unclaimed);
    if (!arrays.emplace(name, io::load_member(archive, entry, to_stream(s))).second)
      io::reject(reader, "it has two arrays named {}", io::excerpt(name));
  }
  return arrays;
}

}  // namespace wootz
