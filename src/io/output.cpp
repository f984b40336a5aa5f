#include "io/output.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <random>

#include "runtime/runtime.h"
#include "wootz/eval.h"
#include "wootz/sharing.h"

namespace wootz::io {
namespace {

// Writes that are smaller than this are gathered.
constexpr size_t kLeastWrite = 256 << 10;
// Large enough to hide the latency of a download.
constexpr size_t kStagingBytes = 8 << 20;
// The disk is given each piece of this size while the next is copied, so that little is left to wait for.
constexpr size_t kWriteBackBytes = 8 << 20;

/// False if the disk fails. A file system that has no way to be sure is taken at its word.
bool make_durable(const Descriptor& file) { return fsync(file.number) == 0 || errno == EINVAL; }

array evaluated_flat(const array& a) {
  eval(a);
  const StreamOrDevice here = Device(home_device(a));
  array flat = contiguous(flatten(a, 0, -1, here), here);
  eval(flat);
  return flat;
}

/// Null unless the host has the array's own copy, which stays in place while the array lives.
const char* host_bytes(const array& flat) {
  const std::scoped_lock guard(runtime::evaluation_lock());
  const Storage& storage = flat.node()->storage;
  if (storage.buffer->home != Device::cpu) return nullptr;
  return runtime::resident(*storage.buffer, Device::cpu) +
         storage.layout.offset * static_cast<int64_t>(flat.itemsize());
}

}  // namespace

Output::Output(const Destination& destination, std::string_view extension) {
  if (const auto* writer = std::get_if<std::reference_wrapper<Writer>>(&destination)) {
    writer_ = &writer->get();
    return;
  }
  path_ = std::get<std::filesystem::path>(destination);
  if (!path_.native().ends_with(extension)) path_ += extension;
  struct stat old{};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    // A device or a pipe must not be replaced.
    file_.number = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (file_.number < 0) fail_to("save", path_);
    return;
  }
  open_beside_target();
  if (exists) fchmod(file_.number, old.st_mode & ACCESSPERMS);
}

void Output::open_beside_target() {
  std::error_code error;
  target_ = std::filesystem::weakly_canonical(path_, error);
  // That stops at a link to a file that is not there yet.
  for (std::error_code absent; !error && std::filesystem::is_symlink(target_, absent);)
    target_ = std::filesystem::weakly_canonical(
        target_.parent_path() / std::filesystem::read_symlink(target_), error);
  if (error) fail_to("save", path_, error.value());
  std::random_device random;
  temporary_ = target_.parent_path() / fmt::format(".wootz-{:08x}{:08x}.tmp", random(), random());
  file_.number = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
  if (file_.number < 0) fail_to("save", path_);
}

Output::~Output() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void Output::write(std::string_view bytes) {
  if (hold_all_ || bytes.size() < kLeastWrite) {
    pending_ += bytes;
    if (!hold_all_ && pending_.size() >= kLeastWrite) flush();
    return;
  }
  flush();
  send(bytes);
}

void Output::write_elements(const array& a) {
  Runs runs(a);
  for (std::string_view run = runs.next(); !run.empty(); run = runs.next()) write(run);
}

void Output::pad_to(uint64_t alignment) {
  write(std::string((alignment - size() % alignment) % alignment, '\0'));
}

void Output::overwrite(uint64_t offset, std::string_view bytes) {
  if (offset >= flushed_) {
    pending_.replace(offset - flushed_, bytes.size(), bytes);
    return;
  }
  flush();
  if (pwrite(file_.number, bytes.data(), bytes.size(), static_cast<off_t>(offset)) != std::ssize(bytes))
    fail_to("save", path_);
}

void Output::finish() {
  flush();
  if (writer_ != nullptr) return;
  // Or a crash could keep the new name and lose the bytes.
  if (!temporary_.empty() && !make_durable(file_)) fail_to("save", path_);
  // Some file systems report a full disk only here.
  if (close(std::exchange(file_.number, -1)) != 0) fail_to("save", path_);
  if (!temporary_.empty()) replace_target();
}

void Output::replace_target() {
  if (rename(temporary_.c_str(), target_.c_str()) != 0) fail_to("save", path_);
  temporary_.clear();
  // The caller may now delete an older checkpoint, so the name must last too. A folder that may be
  // written but not read does not open.
  const Descriptor folder(open((target_.parent_path() / ".").c_str(), O_RDONLY | O_CLOEXEC));
  if (folder.number >= 0 && !make_durable(folder)) fail_to("save", path_);
}

void Output::flush() {
  if (!pending_.empty()) send(pending_);
  pending_.clear();
}

void Output::send(std::string_view bytes) {
  if (writer_ != nullptr) {
    flushed_ += bytes.size();
    return writer_->write(bytes);
  }
  while (!bytes.empty()) {
    const size_t rest_of_piece = kWriteBackBytes - flushed_ % kWriteBackBytes;
    const ssize_t count = ::write(file_.number, bytes.data(), std::min(bytes.size(), rest_of_piece));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("save", path_);
    bytes.remove_prefix(count);
    flushed_ += count;
    // It is only a hint: `finish` finds any failure.
    if (flushed_ % kWriteBackBytes == 0)
      sync_file_range(file_.number, static_cast<off_t>(flushed_ - kWriteBackBytes), kWriteBackBytes,
                      SYNC_FILE_RANGE_WRITE);
  }
}

Runs::Runs(const array& a) : flat_(evaluated_flat(a)) {}

std::string_view Runs::next() {
  if (done_ == flat_.size()) return {};
  const size_t item = flat_.itemsize();
  const int64_t first = done_;
  if (const char* bytes = host_bytes(flat_)) {
    done_ = flat_.size();
    return {bytes + first * item, (done_ - first) * item};
  }
  done_ = std::min<int64_t>(flat_.size(), first + kStagingBytes / item);
  staging_.resize((done_ - first) * item);
  slice(flat_, {first}, {done_}, {}, Device(Device::gpu)).copy_to(staging_.data(), flat_.dtype());
  return staging_;
}

void eval_all(const NamedArrays& arrays) {
  std::vector<array> all;
  for (const auto& [name, each] : arrays) all.push_back(each);
  eval(all);
}

}  // namespace wootz::io
