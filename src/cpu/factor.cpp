// Factorizations by OpenBLAS's LAPACK, which is loaded on first use because it starts threads.

#include "core/library.h"
#include "core/util.h"
#include "cpu/kernels.h"
#include "cpu/tensors.h"
#include "cpu/threads.h"
#include "kernel/families/linalg.h"

namespace wootz::cpu {
namespace {

using Kind = family::Factor::Kind;

const Library& openblas() {
  static const Library library("libopenblas.so.0", "install OpenBLAS", "linear algebra");
  return library;
}

/// Fortran takes every argument by its address.
template <class T>
void* address(const T& value) {
  if constexpr (std::is_pointer_v<T> || std::is_array_v<T>)
    return const_cast<void*>(static_cast<const void*>(value));
  else
    return const_cast<T*>(&value);
}

template <class... Args>
void fortran(void* routine, const Args&... args) {
  // Each string has its length after all the other arguments, and there are at most four.
  reinterpret_cast<void (*)(decltype(address(args))..., size_t, size_t, size_t, size_t)>(routine)(
      address(args)..., 1, 1, 1, 1);
}

// A call to OpenBLAS costs more than all the arithmetic on a matrix of this side.
constexpr int kTiny = 8;

/// As getrf, for `m` by `n` elements by columns.
template <class T>
void eliminate(T* a, int m, int n, int* swaps) {
  for (int k = 0; k < std::min(m, n); ++k) {
    T* column = a + k * m;
    const auto size = [&](int i) { return std::abs(std::real(column[i])) + std::abs(std::imag(column[i])); };
    int pivot = k;
    for (int i = k + 1; i < m; ++i) pivot = size(i) > size(pivot) ? i : pivot;
    swaps[k] = pivot + 1;
    for (int j = 0; j < n; ++j) std::swap(a[j * m + k], a[j * m + pivot]);
    for (int i = k + 1; i < m; ++i) {
      if (column[k] != T(0)) column[i] /= column[k];
      for (int j = k + 1; j < n; ++j) a[j * m + i] -= column[i] * a[j * m + k];
    }
  }
}

/// As potrf. Returns whether the matrix is positive definite.
template <class T>
bool take_root(T* a, int n) {
  for (int k = 0; k < n; ++k) {
    T* column = a + k * n;
    if (!(std::real(column[k]) > 0)) return false;
    const auto root = std::sqrt(std::real(column[k]));
    column[k] = root;
    for (int i = k + 1; i < n; ++i) column[i] /= root;
    for (int j = k + 1; j < n; ++j) {
      T factor = column[j];
      if constexpr (!std::is_arithmetic_v<T>) factor = std::conj(factor);
      for (int i = j; i < n; ++i) a[j * n + i] -= column[i] * factor;
    }
  }
  return true;
}

/// As trsm, for `n` right-hand sides of `m` elements.
template <class T>
void substitute(const family::Factor& how, const T* triangle, T* b, int m, int n) {
  for (int step = 0; step < m; ++step) {
    const int k = how.upper ? m - 1 - step : step;
    for (T* x = b; x < b + n * m; x += m) {
      if (!how.unit) x[k] /= triangle[k * m + k];
      for (int i = how.upper ? 0 : k + 1; i < (how.upper ? k : m); ++i) x[i] -= triangle[k * m + i] * x[k];
    }
  }
}

template <class T>
class Factor final : public CpuKernel {
 public:
  Factor(const family::Factor& family, CallKernel call)
      : how_(family),
        call_(std::move(call)),
        m_(static_cast<int>(call_.inputs.back().shape[2])),
        n_(static_cast<int>(call_.inputs.back().shape[1])),
        k_(std::min(m_, n_)) {
    // In the order of the kinds.
    constexpr std::string_view kRoutines[] = {
        "getrf", "potrf", "geqrf", "gesdd", kComplex ? "heevd" : "syevd", "geev", "trsm"};
    const auto find = [](std::string_view name) {
      return openblas().find(fmt::format("{}{}_", kComplex ? 'c' : sizeof(T) == 4 ? 's' : 'd', name).c_str());
    };
    routine_ = find(kRoutines[static_cast<int>(how_.kind)]);
    form_q_ = find(kComplex ? "ungqr" : "orgqr");
  }

  void run(const Arguments& arguments) const override {
    // OpenBLAS shares a smaller matrix among its threads at a loss.
    const int small = how_.kind == Kind::Solve ? 256 : 512;
    constexpr int64_t kWorkPerTask = 1 << 14;
    static const auto set_threads =
        reinterpret_cast<void (*)(int)>(openblas().find("openblas_set_num_threads"));
    // Its threads spin as they wait for each other, so more of them than cores take a thousand times as long.
    static const int cores = reinterpret_cast<int (*)()>(openblas().find("openblas_get_num_procs"))();
    const int64_t count = call_.inputs[0].shape[0];
    const bool apart = k_ < small;
    set_threads(apart ? 1 : std::min(thread_count(), cores));
    const int64_t per_task = apart ? ceil_div(kWorkPerTask, int64_t{m_} * n_) : count;
    parallel_for(ceil_div(count, per_task), [&](int64_t task) {
      for (int64_t i = task * per_task; i < std::min(count, (task + 1) * per_task); ++i)
        factor({call_, arguments, i});
    });
  }

  std::string listing() const override { return "  LAPACK\n"; }

 private:
  static constexpr bool kComplex = std::same_as<T, complex64_t>;
  using Real = decltype(std::abs(T()));

  /// One member of the batch.
  struct Member {
    template <class U>
    U* part_of(const Tensor& tensor) const {
      return reinterpret_cast<U*>(address_of(tensor, arguments)) +
             index * tensor.shape[1] * (tensor.shape.size() == 3 ? tensor.shape[2] : 1);
    }
    const T* input(size_t i) const { return part_of<T>(call.inputs[i]); }
    template <class U = T>
    U* output(size_t i) const {
      return i < call.outputs.size() ? part_of<U>(call.outputs[i]) : nullptr;
    }

    const CallKernel& call;
    const Arguments& arguments;
    int64_t index;
  };

  /// Runs `routine(work, size)` once to ask how much workspace it wants, and again with that.
  template <class Routine>
  static void with_workspace(Routine routine) {
    T wanted{};
    routine(&wanted, -1);
    // A float32 may have rounded the size down.
    std::vector<T> work(static_cast<size_t>(std::real(wanted) * (1 + 0x1p-20)) + 1);
    routine(work.data(), static_cast<int>(work.size()));
  }

  void require(bool holds, const Member& at, std::string_view fault) const {
    how_.require(holds, at.index, call_.inputs[0].shape[0], fault);
  }

  void factor(const Member& at) const {
    const T* given = at.input(call_.inputs.size() - 1);
    const int64_t size = int64_t{m_} * n_;
    int info = 0;
    if (how_.kind == Kind::Lu || how_.kind == Kind::Cholesky || how_.kind == Kind::Solve) {
      T* a = std::copy_n(given, size, at.output(0)) - size;
      if (how_.kind == Kind::Lu) return lu(at, a);
      if (how_.kind == Kind::Solve) return solve(at, a);
      if (n_ > kTiny) fortran(routine_, "L", n_, a, n_, info);
      return require(n_ > kTiny ? info == 0 : take_root(a, n_), at, "is not positive definite");
    }
    std::vector<T> a(given, given + size);
    if (how_.kind == Kind::Qr) return qr(at, a.data());
    // LAPACK's iterations may never end on such values.
    for (int64_t i = 0; i < size; ++i) {
      if (how_.kind != Kind::Eigh || i % m_ >= i / m_)
        require(std::isfinite(std::real(a[i])) && std::isfinite(std::imag(a[i])), at,
                "has an infinity or a NaN");
    }
    how_.kind == Kind::Svd    ? svd(at, a.data(), info)
    : how_.kind == Kind::Eigh ? eigh(at, a.data(), info)
                              : eig(at, a.data(), info);
    require(info == 0, at, "did not converge");
  }

  void lu(const Member& at, T* a) const {
    int* swaps = at.template output<int>(1);
    int* order = at.template output<int>(2);
    int info = 0;
    std::max(m_, n_) <= kTiny ? eliminate(a, m_, n_, swaps) : fortran(routine_, m_, n_, a, m_, swaps, info);
    family::Factor::order_rows(std::span(swaps, k_), std::span(order, m_));
  }

  void solve(const Member& at, T* b) const {
    const T* triangle = at.input(0);
    for (int64_t i = 0; i < m_ && !how_.unit; ++i) require(triangle[i * (m_ + 1)] != T(0), at, "is singular");
    if (std::max(m_, n_) <= kTiny) return substitute(how_, triangle, b, m_, n_);
    fortran(routine_, "L", how_.upper ? "U" : "L", "N", how_.unit ? "U" : "N", m_, n_, T(1), triangle, m_, b,
            m_);
  }

  void qr(const Member& at, T* a) const {
    std::vector<T> scales(k_);
    int info = 0;
    with_workspace(
        [&](T* work, int size) { fortran(routine_, m_, n_, a, m_, scales.data(), work, size, info); });
    for (int64_t column = 0; column < n_; ++column)
      std::copy_n(a + column * m_, k_, at.output(1) + column * k_);
    T* q = at.output(0);
    std::copy_n(a, int64_t{m_} * k_, q);
    with_workspace(
        [&](T* work, int size) { fortran(form_q_, m_, k_, k_, q, m_, scales.data(), work, size, info); });
  }

  void svd(const Member& at, T* a, int& info) const {
    std::vector<int> integers(size_t{8} * k_);
    const int64_t k = k_, longer = std::max(m_, n_);
    std::vector<Real> reals(!kComplex      ? 0
                            : how_.vectors ? k * std::max(5 * k + 7, 2 * longer + 2 * k + 1)
                                           : 7 * k);
    with_workspace([&](T* work, int size) {
      const auto run = [&](auto... rest) {
        fortran(routine_, how_.vectors ? "A" : "N", m_, n_, a, m_, at.template output<Real>(0), at.output(1),
                m_, at.output(2), n_, work, size, rest...);
      };
      if constexpr (kComplex)
        run(reals.data(), integers.data(), &info);
      else
        run(integers.data(), &info);
    });
  }

  void eigh(const Member& at, T* a, int& info) const {
    const int integer_count = 3 + 5 * n_, real_count = !kComplex      ? 0
                                                       : how_.vectors ? 1 + 5 * n_ + 2 * n_ * n_
                                                                      : n_;
    std::vector<int> integers(integer_count);
    std::vector<Real> reals(real_count);
    with_workspace([&](T* work, int size) {
      const auto run = [&](auto... rest) {
        fortran(routine_, how_.vectors ? "V" : "N", "L", n_, a, n_, at.template output<Real>(0), work, size,
                rest..., integers.data(), integer_count, info);
      };
      if constexpr (kComplex)
        run(reals.data(), real_count);
      else
        run();
    });
    if (how_.vectors) std::copy_n(a, int64_t{n_} * n_, at.output(1));
  }

  void eig(const Member& at, T* a, int& info) const {
    auto* values = at.template output<complex64_t>(0);
    auto* vectors = at.template output<complex64_t>(1);
    const char* job = how_.vectors ? "V" : "N";
    const int64_t n = n_;
    std::vector<Real> reals(2 * n);
    if constexpr (kComplex) {
      with_workspace([&](T* work, int size) {
        fortran(routine_, "N", job, n_, a, n_, values, a, n_, vectors, n_, work, size, reals.data(), info);
      });
    } else {
      std::vector<T> parts(how_.vectors ? n * n : 0);
      const T* imaginary = reals.data() + n;
      with_workspace([&](T* work, int size) {
        fortran(routine_, "N", job, n_, a, n_, reals.data(), imaginary, a, n_, parts.data(), n_, work, size,
                info);
      });
      for (int64_t j = 0; j < n; ++j) {
        values[j] = std::complex<T>(reals[j], imaginary[j]);
        // A conjugate pair shares two columns: the real part, and the imaginary part of the first.
        const int64_t first = imaginary[j] < 0 ? j - 1 : j;
        for (int64_t i = 0; how_.vectors && i < n; ++i) {
          const T other = imaginary[j] == 0 ? 0 : parts[(first + 1) * n + i];
          vectors[j * n + i] = std::complex<T>(parts[first * n + i], first == j ? other : -other);
        }
      }
    }
  }

  family::Factor how_;
  CallKernel call_;
  int m_, n_, k_;
  void *routine_, *form_q_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const family::Factor& family, const CallKernel& call) {
  switch (call.inputs[0].dtype) {
    case float32: return std::make_unique<Factor<float>>(family, call);
    case float64: return std::make_unique<Factor<double>>(family, call);
    default: return std::make_unique<Factor<complex64_t>>(family, call);
  }
}

}  // namespace wootz::cpu
