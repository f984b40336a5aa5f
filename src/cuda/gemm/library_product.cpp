#include "cuda/gemm/library_product.h"

#include <complex>

#include "core/dtype.h"
#include "core/error.h"
#include "cuda/gpu.h"

namespace wootz::cuda {
namespace {

cublasLtHandle_t handle() {
  static cublasLtHandle_t made = [] {
    cublasLtHandle_t created = nullptr;
    check(cublas().cublasLtCreate(&created), "start");
    return created;
  }();
  return made;
}

cudaDataType data_type(Dtype dtype) {
  switch (dtype) {
    case float16: return CUDA_R_16F;
    case bfloat16: return CUDA_R_16BF;
    case float64: return CUDA_R_64F;
    case complex64: return CUDA_C_32F;
    default: return CUDA_R_32F;
  }
}

/// cuBLAS is column-major, so it is asked for the transpose: out' = b' a'. It takes one batch axis,
/// the last, and is called once for each index of the others.
class Product final : public Executable {
 public:
  explicit Product(const LibraryProduct& product)
      : product_(product), problem_(product_.problem), looped_(problem_.batch) {
    const Cublas& api = cublas();
    const MatmulKernel& p = problem_;
    if (!looped_.empty()) looped_.pop_back();
    batch_ = static_cast<int32_t>(p.batch.empty() ? 1 : p.batch.back());
    const cublasComputeType_t compute = p.a.dtype == float64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
    check(api.cublasLtMatmulDescInit_internal(&operation_, sizeof operation_, compute,
                                              data_type(widened(p.a.dtype))),
          "describe a product");
    if (product.bias) set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(api.cublasLtMatmulPreferenceInit_internal(&preference, sizeof preference), "describe a product");
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(api.cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value),
            "describe a product");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(product.scratch_bytes));
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
           describe_operand(b_, CUBLASLT_MATMUL_DESC_TRANSA, p.b, p.k, p.n));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
           describe_operand(a_, CUBLASLT_MATMUL_DESC_TRANSB, p.a, p.m, p.k));
    describe(out_, p.product_dtype, p.n, p.m, p.n, p.m * p.n);
    const uint32_t out_alignment = alignment(product.out.offset | p.n, p.product_dtype);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, out_alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, out_alignment);
    int found = 0;
    check(api.cublasLtMatmulAlgoGetHeuristic(handle(), &operation_, &b_, &a_, &out_, &out_, &preference, 1,
                                             &choice_, &found),
          "choose an algorithm");
    if (found == 0)
      fail<std::runtime_error>("matmul: cuBLAS has no algorithm for {} by {} times {} by {} in {}", p.m, p.k,
                               p.k, p.n, p.a.dtype);
  }

  std::shared_ptr<const Fence> launch(const Arguments& arguments) const override {
    const MatmulKernel& p = problem_;
    // The first float of a complex one is a real one.
    const std::complex<float> one = 1;
    const double wide_one = 1;
    const double zero = 0;
    const void* alpha = p.a.dtype == float64 ? static_cast<const void*>(&wide_one) : &one;
    const auto out_item = static_cast<int64_t>(size_of(p.product_dtype));
    char* out = buffer_of(arguments, product_.out.buffer) + product_.out.offset * out_item;
    if (const std::optional<Access>& bias = product_.bias)
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, buffer_of(arguments, bias->buffer) + bias->offset * out_item);
    for (int64_t i = 0; i < element_count(looped_); ++i, out += batch_ * p.m * p.n * out_item) {
      const auto start = [&](const Operand& matrix) {
        return buffer_of(arguments, matrix.buffer) +
               (matrix.layout.offset + offset_of(i, looped_, matrix.layout.strides)) *
                   static_cast<int64_t>(size_of(matrix.dtype));
      };
      check(cublas().cublasLtMatmul(handle(), &operation_, alpha, start(p.b), &b_, start(p.a), &a_, &zero,
                                    out, &out_, out, &out_, &choice_.algo,
                                    arguments.workspace + product_.scratch_offset, product_.scratch_bytes,
                                    Gpu::current().stream),
            "multiply");
    }
    return nullptr;
  }

 private:
  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) const {
    check(cublas().cublasLtMatmulDescSetAttribute(&operation_, attribute, static_cast<const void*>(&value),
                                                  sizeof(Value)),
          "describe a product");
  }

  static uint32_t alignment(int64_t elements, Dtype dtype) {
    const int64_t bytes = elements * static_cast<int64_t>(size_of(dtype)) | kBufferAlignment;
    return static_cast<uint32_t>(bytes & -bytes);
  }

  void describe(cublasLtMatrixLayoutOpaque_t& layout, Dtype dtype, int64_t rows, int64_t columns,
                int64_t leading, int64_t batch_stride) const {
    const Cublas& api = cublas();
    check(api.cublasLtMatrixLayoutInit_internal(&layout, sizeof layout, data_type(dtype), rows, columns,
                                                leading),
          "describe a matrix");
    if (batch_ == 1) return;
    check(api.cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch_,
                                               sizeof batch_),
          "describe a batch");
    check(api.cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                               &batch_stride, sizeof batch_stride),
          "describe a batch");
  }

  /// Returns the alignment of all its rows.
  uint32_t describe_operand(cublasLtMatrixLayoutOpaque_t& layout, cublasLtMatmulDescAttributes_t which,
                            const Operand& matrix, int64_t rows, int64_t columns) {
    const MatmulKernel& p = problem_;
    const bool row_major = p.column_stride(matrix) == 1;
    const int64_t leading = row_major ? p.row_stride(matrix) : p.column_stride(matrix);
    set(which, row_major ? CUBLAS_OP_N : CUBLAS_OP_T);
    describe(layout, matrix.dtype, row_major ? columns : rows, row_major ? rows : columns, leading,
             p.batch.empty() ? 0 : matrix.layout.strides[p.batch.size() - 1]);
    int64_t all_bits = matrix.layout.offset | leading;
    for (size_t axis = 0; axis < p.batch.size(); ++axis) all_bits |= matrix.layout.strides[axis];
    return alignment(all_bits, matrix.dtype);
  }

  LibraryProduct product_;
  const MatmulKernel& problem_;
  Shape looped_;
  int32_t batch_ = 1;
  // The library's calls take these by pointers that are not const, but do not change them.
  mutable cublasLtMatmulDescOpaque_t operation_{};
  mutable cublasLtMatrixLayoutOpaque_t a_{}, b_{}, out_{};
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

std::unique_ptr<Executable> prepare_product(const LibraryProduct& product) {
  return std::make_unique<Product>(product);
}

}  // namespace wootz::cuda
