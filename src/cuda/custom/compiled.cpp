// Runs PTX and cubins that users compiled themselves.

#include <elf.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/error.h"
#include "core/recently_used.h"
#include "cuda/custom/launches.h"
#include "cuda/gpu.h"
#include "cuda/modules.h"
#include "kernel/families.h"

namespace wootz::cuda {
namespace {

/// The driver is told no size, and would read past the end of such a file.
bool is_cut_short(const std::string& image) {
  if (!image.starts_with(ELFMAG)) return false;
  Elf64_Ehdr header{};
  std::memcpy(&header, image.data(), std::min(image.size(), sizeof header));
  const auto fits = [&](size_t start, size_t bytes) {
    return start <= image.size() && bytes <= image.size() - start;
  };
  return !fits(0, sizeof header) || !fits(header.e_shoff, size_t{header.e_shnum} * header.e_shentsize) ||
         !fits(header.e_phoff, size_t{header.e_phnum} * header.e_phentsize);
}

class Loaded {
 public:
  explicit Loaded(const CustomCode& code) : module(code.source, code.name), bytes_(std::ssize(code.source)) {
    module.allow_shared_bytes(code.shared_bytes);
    size_t offset = 0, size = 0;
    while (driver().cuFuncGetParamInfo(module.function(), parameter_sizes.size(), &offset, &size) ==
           CUDA_SUCCESS)
      parameter_sizes.push_back(size);
  }
  Loaded(const Loaded&) = delete;
  Loaded& operator=(const Loaded&) = delete;
  // Its kernel may still be queued.
  ~Loaded() {
    if (!lost_in_fork()) driver().cuStreamSynchronize(Gpu::current().queue);
  }

  int64_t bytes() const { return bytes_; }

  Module module;
  std::vector<size_t> parameter_sizes;

 private:
  int64_t bytes_;
};

/// Each new shape is a new plan, and loading PTX takes milliseconds, so what was loaded is kept.
std::shared_ptr<const Loaded> load(const CustomCode& code) {
  constexpr size_t kMostKept = 64;
  constexpr int64_t kMostBytes = 64 << 20;
  // Never destroyed, like the GPU.
  static auto* const kept = new RecentlyUsed<Loaded>(kMostKept, kMostBytes);
  if (is_cut_short(code.source)) fail("{}: the cubin is cut short", code.title());
  try {
    return kept->get(Shape{code.digest[0], code.digest[1]}, [&] { return std::make_shared<Loaded>(code); });
  } catch (const std::runtime_error& error) {
    fail<std::runtime_error>("{}: {}", code.title(), error.what());
  }
}

class CompiledKernel final : public Executable {
 public:
  CompiledKernel(const CallKernel& call, const Blocks& blocks)
      : family_(call.family),
        kernel_(std::get<family::Custom>(family_->parameters)),
        blocks_(blocks),
        loaded_(load(code())) {
    const auto scalars = call.inputs.begin() + std::ssize(kernel_.input_shapes);
    given_.assign(call.inputs.begin(), scalars);
    given_.insert(given_.end(), call.outputs.begin(), call.outputs.end());
    pointer_count_ = given_.size();
    std::copy_if(scalars, call.inputs.end(), std::back_inserter(given_),
                 [](const Tensor& each) { return each.dtype != bool_; });
    check_parameters();
  }

  std::shared_ptr<const Fence> launch(const Arguments& arguments) const override {
    SmallVector<uint64_t, 16> values(given_.size());
    SmallVector<void*, 16> parameters;
    for (size_t i = 0; i < given_.size(); ++i) {
      const auto& [buffer, dtype, shape, layout] = given_[i];
      values[i] = i < pointer_count_ ? reinterpret_cast<uint64_t>(buffer_of(arguments, buffer)) +
                                           layout.offset * size_of(dtype)
                                     : scalar_for(i, Scalar::read(&arguments.scalars[layout.offset], dtype));
      parameters.push_back(&values[i]);
    }
    const auto& [count, threads] = blocks_;
    const CUlaunchConfig config{count[0],
                                count[1],
                                count[2],
                                threads[0],
                                threads[1],
                                threads[2],
                                static_cast<unsigned>(code().shared_bytes),
                                Gpu::current().stream,
                                nullptr,
                                0};
    const CUresult status =
        driver().cuLaunchKernelEx(&config, loaded_->module.function(), parameters.data(), nullptr);
    if (status != CUDA_SUCCESS) check(status, fmt::format("launch {}", code().title()));
    return nullptr;
  }

 private:
  const CustomCode& code() const { return *kernel_.code; }

  void check_parameters() const {
    const std::vector<size_t>& sizes = loaded_->parameter_sizes;
    if (sizes.size() > given_.size() || sizes.size() < pointer_count_) {
      fail("{}: it has {} parameters, got {} arrays and {} scalars", code().title(), sizes.size(),
           pointer_count_, given_.size() - pointer_count_);
    }
    for (size_t i = 0; i < sizes.size(); ++i) {
      const size_t least = i < pointer_count_ ? 8 : given_[i].dtype == float64 ? 4 : 1;
      if (sizes[i] >= least && sizes[i] <= 8) continue;
      fail("{}: parameter {} has {} bytes, which does not suit {}", code().title(), i, sizes[i],
           i < pointer_count_ ? "a pointer" : "its scalar");
    }
    for (size_t i = pointer_count_; i < given_.size(); ++i) {
      if (given_[i].buffer >= 0) fail("{}: scalar {} is not a constant", code().title(), i - pointer_count_);
    }
  }

  /// A scalar takes the width of its parameter. Zeros beyond the last are allowed, since programs for
  /// MLX pad their lists with them.
  uint64_t scalar_for(size_t parameter, const Scalar& value) const {
    const size_t size = parameter < loaded_->parameter_sizes.size() ? loaded_->parameter_sizes[parameter] : 0;
    if (const auto* real = std::get_if<double>(&value.value()); real != nullptr && size > 0)
      return size == 8 ? std::bit_cast<uint64_t>(*real) : std::bit_cast<uint32_t>(value.as<float>());
    const auto number = value.as<int64_t>();
    const int64_t values = int64_t{1} << 8 * (size % 8);
    if (size < 8 && (number >= values || number < -values / 2)) {
      fail("{}: scalar {}, which is {}, has {}", code().title(), parameter - pointer_count_, number,
           size == 0 ? "no parameter" : fmt::format("a parameter of only {} bytes", size));
    }
    return number;
  }

  std::shared_ptr<const Family> family_;
  const family::Custom& kernel_;
  Blocks blocks_;
  std::shared_ptr<const Loaded> loaded_;
  /// In the order of the parameters: inputs, outputs, scalars.
  std::vector<Tensor> given_;
  size_t pointer_count_;
};

}  // namespace

std::unique_ptr<Executable> load_compiled(const CallKernel& call, const Blocks& blocks) {
  return std::make_unique<CompiledKernel>(call, blocks);
}

}  // namespace wootz::cuda
