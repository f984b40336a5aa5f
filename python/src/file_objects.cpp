#include "file_objects.h"

#include <fmt/format.h>
#include <nanobind/stl/filesystem.h>

#include <cstring>

namespace wootz::python {
namespace {

// Each call copies its bytes, so they should still be in the cache.
constexpr size_t kCallBytes = 1 << 20;

std::string name_of(nb::handle file) {
  const auto path = as_path(nb::getattr(file, "name", nb::none()));
  return path ? path->native() : "<" + type_name_of(file) + ">";
}

void require_file(const char* op, nb::handle file, const char* method) {
  if (!nb::hasattr(file, method) || is_text_file(file)) {
    throw std::invalid_argument(
        fmt::format("{}: expected a path or a file opened in binary mode, got {}", op, type_name_of(file)));
  }
}

/// It is not lazy, so no array keeps it, and the caller's reference keeps the file alive.
class ObjectReader final : public Reader {
 public:
  explicit ObjectReader(nb::handle file)
      : file_(file), name_(name_of(file)), start_(nb::cast<uint64_t>(file.attr("tell")())) {
    file.attr("seek")(0, SEEK_END);
    size_ = std::max(nb::cast<uint64_t>(file.attr("tell")()), start_) - start_;
  }

  std::string name() const override { return name_; }
  uint64_t size() const override { return size_; }

  void read(uint64_t offset, std::span<char> out) override {
    const nb::gil_scoped_acquire locked;
    file_.attr("seek")(start_ + offset);
    while (!out.empty()) {
      const nb::bytes some(file_.attr("read")(std::min(kCallBytes, out.size())));
      if (some.size() == 0 || some.size() > out.size())
        throw FileError(
            fmt::format("cannot load {}: asked for {} more bytes, got {}", name_, out.size(), some.size()));
      std::memcpy(out.data(), some.data(), some.size());
      out = out.subspan(some.size());
    }
  }

 private:
  nb::handle file_;
  std::string name_;
  uint64_t start_;
  uint64_t size_;
};

class ObjectWriter final : public Writer {
 public:
  explicit ObjectWriter(nb::handle file) : file_(file) {}

  void write(std::string_view bytes) override {
    const nb::gil_scoped_acquire locked;
    while (!bytes.empty()) {
      const std::string_view some = bytes.substr(0, kCallBytes);
      const nb::object answer = file_.attr("write")(nb::bytes(some.data(), some.size()));
      // An unbuffered file may take less, and an object that only imitates one may not say.
      const size_t taken = answer.is_none() ? some.size() : std::min(some.size(), nb::cast<size_t>(answer));
      if (taken == 0) throw FileError(fmt::format("cannot save {}: it takes no more bytes", name_of(file_)));
      bytes.remove_prefix(taken);
    }
  }

 private:
  nb::handle file_;
};

}  // namespace

std::optional<std::filesystem::path> as_path(nb::handle object) {
  std::filesystem::path path;
  if (!nb::try_cast(object, path)) return std::nullopt;
  return path;
}

bool is_text_file(nb::handle object) {
  return nb::isinstance(object, nb::module_::import_("io").attr("TextIOBase"));
}

Source to_source(const char* op, nb::handle file) {
  if (const auto path = as_path(file)) {
    const nb::gil_scoped_release unlocked;
    return *path;
  }
  require_file(op, file, "read");
  if (nb::hasattr(file, "seekable") && nb::cast<bool>(file.attr("seekable")()))
    return std::make_shared<ObjectReader>(file);
  const nb::bytes all(file.attr("read")());
  return Source::from_bytes(std::string(all.c_str(), all.size()), name_of(file));
}

void save_to(const char* op, nb::handle file, const std::function<void(const Destination&)>& save) {
  const auto path = as_path(file);
  if (!path) require_file(op, file, "write");
  ObjectWriter writer(file);
  const nb::gil_scoped_release unlocked;
  save(path ? Destination(*path) : Destination(std::ref<Writer>(writer)));
}

nb::str to_text(std::string_view bytes) {
  PyObject* text =
      PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "surrogateescape");
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

std::string from_text(nb::handle text) {
  const nb::bytes encoded(text.attr("encode")("utf-8", "surrogateescape"));
  return {encoded.c_str(), encoded.size()};
}

}  // namespace wootz::python
