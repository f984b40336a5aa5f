// The readers of files and of memory.

#include <fcntl.h>
#include <sys/stat.h>

#include "io/descriptor.h"
#include "io/input.h"

namespace wootz {
namespace {

class MemoryReader final : public Reader {
 public:
  MemoryReader(std::string bytes, std::string name) : bytes_(std::move(bytes)), name_(std::move(name)) {}

  std::string name() const override { return name_; }
  uint64_t size() const override { return bytes_.size(); }
  void read(uint64_t offset, std::span<char> out) override { bytes_.copy(out.data(), out.size(), offset); }
  bool lazy() const override { return true; }

 private:
  std::string bytes_;
  std::string name_;
};

/// Reads, and does not map: a mapping would crash the process if the file were cut short.
class FileReader final : public Reader {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for its other end.
  explicit FileReader(const std::filesystem::path& path)
      : path_(path), file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (file_.number < 0) io::fail_to("load", path_);
    opened_ = status();
    if (!S_ISREG(opened_.st_mode)) io::reject(*this, "it is not a regular file");
    posix_fadvise(file_.number, 0, 0, POSIX_FADV_SEQUENTIAL);
  }

  std::string name() const override { return path_; }
  uint64_t size() const override { return opened_.st_size; }
  bool lazy() const override { return true; }

  void read(uint64_t offset, std::span<char> out) override {
    while (!out.empty()) {
      const ssize_t count = pread(file_.number, out.data(), out.size(), static_cast<off_t>(offset));
      if (count == 0) break;
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) io::fail_to("load", path_);
      out = out.subspan(count);
      offset += count;
    }
    // Our saves leave an open file as it was, but other programs write into it.
    const struct stat now = status();
    if (!out.empty() || now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
      io::reject(*this, "it was changed after it was opened, and before its arrays were evaluated");
    }
  }

 private:
  struct stat status() const {
    struct stat result{};
    if (fstat(file_.number, &result) != 0) io::fail_to("load", path_);
    return result;
  }

  std::filesystem::path path_;
  io::Descriptor file_;
  struct stat opened_{};
};

}  // namespace

Source::Source(const std::filesystem::path& path) : reader_(std::make_shared<FileReader>(path)) {
  // A data set of many small files must not run the process out of descriptors.
  constexpr uint64_t kReadAtOnce = 64 << 10;
  if (reader_->size() <= kReadAtOnce)
    *this = from_bytes(io::read_range(*reader_, "it", 0, reader_->size()), path);
}

Source Source::from_bytes(std::string bytes, std::string name) {
  return std::make_shared<MemoryReader>(std::move(bytes), std::move(name));
}

}  // namespace wootz
