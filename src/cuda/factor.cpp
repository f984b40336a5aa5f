// Factorizations by cuSOLVER, one matrix at a time. Each waits for its verdict, since the library
// itself waits for the device and a failure must raise.

#include "core/util.h"
#include "cuda/backend.h"
#include "cuda/gpu.h"
#include "cuda/small_factor.h"
#include "kernel/small_factor.h"

namespace wootz::cuda {
namespace {

using Kind = family::Factor::Kind;

/// A library whose functions take a handle first, and have a letter for their dtype in their names.
class TypedLibrary {
 public:
  TypedLibrary(const char* file, std::string_view remedy, std::string_view prefix, std::string_view suffix)
      : library_(file, remedy), prefix_(prefix), suffix_(suffix) {
    invoke("Create", &handle_);
    invoke("SetStream", handle_, Gpu::current().queue);
  }

  /// The arguments must have exactly the sizes that the function takes.
  template <class... Args>
  void call(Dtype dtype, std::string_view name, Args... args) const {
    invoke(fmt::format("{}{}",
                       dtype == float32   ? 'S'
                       : dtype == float64 ? 'D'
                                          : 'C',
                       name),
           handle_, args...);
  }

 private:
  template <class... Args>
  void invoke(std::string_view name, Args... args) const {
    const std::string whole = fmt::format("{}{}{}", prefix_, name, suffix_);
    if (const int status = reinterpret_cast<int (*)(Args...)>(library_.find(whole.c_str()))(args...);
        status != 0)
      fail<std::runtime_error>("{} failed with status {}", whole, status);
  }

  Library library_;
  std::string_view prefix_, suffix_;
  void* handle_ = nullptr;
};

const TypedLibrary& cusolver() {
  static const TypedLibrary library(
      "libcusolver.so.12", "run `pip install 'nvidia-cusolver==12.*'`, or install CUDA 13", "cusolverDn", "");
  return library;
}

const TypedLibrary& blas() {
  static const TypedLibrary library(
      "libcublas.so.13", "run `pip install 'nvidia-cublas==13.*'`, or install CUDA 13", "cublas", "_v2");
  return library;
}

CUdeviceptr on_device(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

class Factorization final : public Executable {
 public:
  Factorization(const family::Factor& family, CallKernel call)
      : how_(family),
        call_(std::move(call)),
        dtype_(call_.inputs[0].dtype),
        item_(static_cast<int64_t>(size_of(dtype_))),
        m_(static_cast<int>(call_.inputs.back().shape[2])),
        n_(static_cast<int>(call_.inputs.back().shape[1])),
        k_(std::min(m_, n_)) {
    constexpr void* kUnread = nullptr;
    const auto ask = [&](std::string_view routine, auto... args) {
      int size = 0;
      cusolver().call(dtype_, fmt::format("{}_bufferSize", routine), args..., &size);
      work_size_ = std::max(work_size_, size);
    };
    switch (how_.kind) {
      case Kind::Lu: ask("getrf", m_, n_, kUnread, m_); break;
      case Kind::Cholesky: ask("potrf", kLower, n_, kUnread, n_); break;
      case Kind::Qr:
        ask("geqrf", m_, n_, kUnread, m_), ask(form_q(), m_, k_, k_, kUnread, m_, kUnread);
        break;
      case Kind::Svd: ask("gesvd", m_, n_); break;
      case Kind::Eigh: ask(eigh(), int{how_.vectors}, kLower, n_, kUnread, n_, kUnread); break;
      default: break;
    }
  }

  /// The verdict, a vector, a matrix, and the library's own, each on a boundary.
  size_t workspace_bytes() const override { return work_at() + work_size_ * item_; }

  std::shared_ptr<const Fence> launch(const Arguments& arguments) const override {
    if (Gpu::current().stream != Gpu::current().queue)
      throw std::runtime_error("cuSOLVER cannot be recorded in a graph");
    for (int64_t i = 0; i < call_.inputs[0].shape[0]; ++i) factor(arguments, i);
    return nullptr;
  }

 private:
  static constexpr int kLower = CUBLAS_FILL_MODE_LOWER;
  static constexpr int64_t kBoundary = 256;

  std::string_view form_q() const { return dtype_ == complex64 ? "ungqr" : "orgqr"; }
  std::string_view eigh() const { return dtype_ == complex64 ? "heevd" : "syevd"; }
  int64_t matrix_at() const { return kBoundary + round_up(k_ * item_, kBoundary); }
  int64_t work_at() const { return matrix_at() + round_up(item_ * m_ * n_, kBoundary); }

  template <class T>
  static std::vector<T> read(const char* from, int64_t count) {
    std::vector<T> values(count);
    check(driver().cuStreamSynchronize(Gpu::current().queue), "factor a matrix");
    backend().download(values.data(), from, count * sizeof(T));
    return values;
  }

  /// Gathers `count` pieces of `bytes` that are `pitch` bytes apart.
  static void copy_pieces(char* to, const char* from, size_t pitch, size_t bytes, size_t count) {
    const CUDA_MEMCPY2D pieces{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                               .srcDevice = on_device(from),
                               .srcPitch = pitch,
                               .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                               .dstDevice = on_device(to),
                               .dstPitch = bytes,
                               .WidthInBytes = bytes,
                               .Height = count};
    check(driver().cuMemcpy2DAsync(&pieces, Gpu::current().queue), "copy a matrix");
  }

  void factor(const Arguments& arguments, int64_t index) const {
    const auto part_of = [&](const Tensor& tensor) {
      return arguments.buffers[tensor.buffer] +
             (tensor.layout.offset + index * (element_count(tensor.shape) / tensor.shape[0])) *
                 static_cast<int64_t>(size_of(tensor.dtype));
    };
    const auto output = [&](size_t i) {
      return i < call_.outputs.size() ? part_of(call_.outputs[i]) : nullptr;
    };
    char* verdict = arguments.workspace;
    char* vector = verdict + kBoundary;
    char* work = verdict + work_at();
    const bool in_output = how_.kind == Kind::Lu || how_.kind == Kind::Cholesky || how_.kind == Kind::Solve;
    char* a = in_output                                 ? output(0)
              : how_.kind == Kind::Eigh && how_.vectors ? output(1)
                                                        : verdict + matrix_at();
    copy(a, part_of(call_.inputs.back()), item_ * m_ * n_);

    const auto run = [&](std::string_view routine, auto... args) {
      cusolver().call(dtype_, routine, args..., verdict);
    };
    const auto require = [&](bool holds, std::string_view fault) {
      how_.require(holds, index, call_.inputs[0].shape[0], fault);
    };
    const auto succeeded = [&] { return read<int>(verdict, 1)[0] == 0; };
    const char job = how_.vectors ? 'A' : 'N';
    switch (how_.kind) {
      case Kind::Lu: {
        run("getrf", m_, n_, a, m_, work, output(1));
        std::vector<int> swaps = read<int>(output(1), k_), order(m_);
        family::Factor::order_rows(swaps, order);
        backend().upload(output(1), swaps.data(), sizeof(int) * k_);
        return backend().upload(output(2), order.data(), sizeof(int) * m_);
      }
      case Kind::Cholesky:
        run("potrf", kLower, n_, a, n_, work, work_size_);
        return require(succeeded(), "is not positive definite");
      case Kind::Qr:
        run("geqrf", m_, n_, a, m_, vector, work, work_size_);
        copy_pieces(output(1), a, m_ * item_, k_ * item_, n_);
        copy(output(0), a, item_ * m_ * k_);
        return run(form_q(), m_, k_, k_, output(0), m_, vector, work, work_size_);
      case Kind::Svd:
        run("gesvd", job, job, m_, n_, a, m_, output(0), output(1), m_, output(2), n_, work, work_size_,
            vector);
        return require(succeeded(), "did not converge");
      case Kind::Eigh:
        run(eigh(), int{how_.vectors}, kLower, n_, a, n_, output(0), work, work_size_);
        return require(succeeded(), "did not converge");
      default: {
        const char* triangle = part_of(call_.inputs[0]);
        if (!how_.unit) {
          copy_pieces(work, triangle, (m_ + 1) * item_, item_, m_);
          const std::vector<char> diagonal = read<char>(work, m_ * item_);
          for (int64_t i = 0; i < m_; ++i)
            require(Scalar::read(&diagonal[i * item_], dtype_).as<bool>(), "is singular");
        }
        uint64_t one = 0;
        Scalar(1).write(&one, dtype_);
        blas().call(dtype_, "trsm", CUBLAS_SIDE_LEFT,
                    how_.upper ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_N,
                    how_.unit ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT, m_, n_, &one, triangle, m_, a, m_);
      }
    }
  }

  family::Factor how_;
  CallKernel call_;
  Dtype dtype_;
  int64_t item_;
  int m_, n_, k_;
  /// In elements. A solve has its diagonal there.
  int work_size_ = m_;
};

}  // namespace

Recipe make_recipe(const family::Factor& family, const CallKernel& call, const Target& /*target*/) {
  if (fits_in_a_warp(family.kind, call.inputs[0].dtype, call.inputs[0].shape))
    return small_factor_recipe(family, call);
  return {.library_steps = {{"cuSOLVER", 0, [=] { return std::make_unique<Factorization>(family, call); }}}};
}

}  // namespace wootz::cuda
