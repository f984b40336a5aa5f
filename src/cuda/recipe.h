#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cuda/target.h"
#include "kernel/backend.h"

namespace wootz::cuda {

/// The struct that a generated kernel takes: its declaration, and the bytes to pass. Values go in
/// the bytes and never in the source, so a new size or scalar compiles nothing.
class Fields {
 public:
  /// What is filled in at each launch.
  enum class Late : uint8_t { Buffer, Scalar, Workspace, Counters, Fault };

  /// With `wide`, indices have 64 bits.
  explicit Fields(bool wide = false) : wide_(wide) {}

  // Each adds a field, and returns its name.
  std::string index(std::string_view name, int64_t value);
  std::string divisor(std::string_view name, int64_t value);
  std::string pointer(std::string_view name, std::string_view type, Late source, int number = 0,
                      int64_t byte_offset = 0);
  std::string buffer(std::string_view name, Dtype dtype, int number, int64_t offset);
  std::string scalar(std::string_view name, Dtype dtype, int number);
  /// Adjacent values, which `type` holds with no padding.
  template <class T>
  std::string values(std::string_view name, std::string_view type, std::span<const T> values) {
    add(name, type, values.data(), values.size_bytes(), alignof(T));
    return std::string(name);
  }
  /// Bytes that `fill` writes at each launch.
  std::string computed(std::string_view name, std::string_view type, size_t size, size_t alignment,
                       std::function<void(char*, const Arguments&)> fill);

  /// The whole source: `headers`, a struct `Kernel` of these fields and `members`, and the entry
  /// point `name`, which calls its `run`.
  std::string source(std::string_view headers, std::string_view members, std::string_view name,
                     std::string_view attributes) const;

  /// The members of the struct, for a source that is put together in another way.
  const std::string& declarations() const { return declarations_; }

  size_t size() const { return (bytes_.size() + alignment_ - 1) / alignment_ * alignment_; }
  /// Writes `size()` bytes.
  void fill(char* to, const Arguments& arguments, uint64_t counters, void* fault) const;

 private:
  struct Patch {
    size_t at;
    size_t size;
    Late source;
    int number;
    int64_t byte_offset;
  };

  /// Returns the field's offset.
  size_t add(std::string_view name, std::string_view type, const void* value, size_t size, size_t alignment);

  bool wide_;
  std::string declarations_;
  std::string bytes_;
  size_t alignment_ = 1;
  std::vector<Patch> patches_;
  std::vector<std::pair<size_t, std::function<void(char*, const Arguments&)>>> computed_;
};

/// One launch of a kernel that is compiled from source.
struct Launch {
  std::string name;
  std::string source;
  Fields fields;
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
  /// Along y and z. Only users' kernels have these axes.
  std::array<unsigned, 2> more_blocks{1, 1}, more_threads{1, 1};
  /// Whether it begins with `await_earlier_kernels`, and so may be started before those end.
  bool awaits = true;
};

/// Work for one of NVIDIA's libraries.
struct LibraryStep {
  std::string_view name;
  /// It runs after this many of the launches.
  size_t position;
  /// Needs the device. What it makes may ask for workspace: that starts after the recipe's own.
  std::function<std::unique_ptr<Executable>()> prepare;
};

/// How one kernel description runs on a GPU. Making it needs no device.
struct Recipe {
  std::vector<Launch> launches;
  std::vector<LibraryStep> library_steps;
  int64_t workspace_bytes = 0;
  /// If its kernels check indices: the op that an error names.
  std::string_view checks;
};

/// In a description that a recipe makes for itself, the buffer that is the workspace.
inline constexpr int kWorkspaceBuffer = 1 << 30;

inline char* buffer_of(const Arguments& arguments, int buffer) {
  return buffer == kWorkspaceBuffer ? arguments.workspace : arguments.buffers[buffer];
}

/// Any workspace that it needs goes after `workspace_bytes`, which it raises. With
/// `clusters`, blocks may share their shared memory.
Launch fused_launch(const FusedKernel& kernel, int64_t& workspace_bytes, bool clusters = false);

Recipe make_recipe(const FusedKernel& kernel, const Target& target);
Recipe make_recipe(const MatmulKernel& kernel, const Target& target);
Recipe make_recipe(const GatherKernel& kernel, const Target& target);
Recipe make_recipe(const CallKernel& kernel, const Target& target);

Recipe make_recipe(const family::Scan& family, const CallKernel& call, const Target& target);
Recipe make_recipe(const family::Sort& family, const CallKernel& call, const Target& target);
Recipe make_recipe(const family::Search& family, const CallKernel& call, const Target& target);
Recipe make_recipe(const family::Scatter& family, const CallKernel& call, const Target& target);
Recipe make_recipe(const family::Nonzero& family, const CallKernel& call, const Target& target);
Recipe make_recipe(const family::Fourier& family, const CallKernel& call, const Target& target);
Recipe make_recipe(const family::Convolution& family, const CallKernel& call, const Target& target);
Recipe make_recipe(const family::Attention& family, const CallKernel& call, const Target& target);
Recipe make_recipe(const family::Dequantize& family, const CallKernel& call, const Target& target);
Recipe make_recipe(const family::Factor& family, const CallKernel& call, const Target& target);
Recipe make_recipe(const family::Hadamard& family, const CallKernel& call, const Target& target);
Recipe make_recipe(const family::Custom& family, const CallKernel& call, const Target& target);
Recipe make_recipe(const family::Collective& family, const CallKernel& call, const Target& target);

/// The device type that stores a dtype.
std::string_view type_name(Dtype dtype);

}  // namespace wootz::cuda
