#include "cuda/conv/cudnn.h"

#include <cudnn_graph.h>

#include "cuda/gpu.h"
#include "cuda/recipe.h"

namespace wootz::cuda {
namespace {

using Product = family::Convolution::Product;
using Axis = ConvolutionProblem::Axis;

// clang-format off
#define WOOTZ_CUDNN_FUNCTIONS(F) \
  F(cudnnCreate) F(cudnnSetStream) F(cudnnGetErrorString) F(cudnnBackendCreateDescriptor) \
  F(cudnnBackendDestroyDescriptor) F(cudnnBackendSetAttribute) F(cudnnBackendGetAttribute) \
  F(cudnnBackendFinalize) F(cudnnBackendExecute)
// clang-format on

struct Cudnn {
  WOOTZ_CUDNN_FUNCTIONS(WOOTZ_MEMBER)
};

const Cudnn& cudnn() {
  static const Library library("libcudnn.so.9",
                               "run `pip install 'nvidia-cudnn-cu13==9.*'`, or install cuDNN 9");
  static const Cudnn functions{WOOTZ_CUDNN_FUNCTIONS(WOOTZ_FIND)};
  return functions;
}

void check(cudnnStatus_t status, std::string_view action) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail<std::runtime_error>("cuDNN could not {}: {}", action, cudnn().cudnnGetErrorString(status));
}

cudnnHandle_t handle() {
  static cudnnHandle_t made = [] {
    cudnnHandle_t created = nullptr;
    check(cudnn().cudnnCreate(&created), "start");
    return created;
  }();
  return made;
}

cudnnDataType_t data_type(Dtype dtype) {
  if (is_half(dtype)) return dtype == float16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  return dtype == float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

/// One of the library's bags of attributes.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    check(cudnn().cudnnBackendCreateDescriptor(type, &made), "describe a convolution");
    owner_.reset(made, cudnn().cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t raw() const { return owner_.get(); }

  Descriptor& set(Name name, Type type, const void* values, size_t count = 1) {
    check(cudnn().cudnnBackendSetAttribute(raw(), name, type, static_cast<int64_t>(count), values),
          "describe a convolution");
    return *this;
  }
  Descriptor& set(Name name, const Shape& values) {
    return set(name, CUDNN_TYPE_INT64, values.data(), values.size());
  }
  Descriptor& set(Name name, const Descriptor& part) {
    parts_.push_back(part);
    cudnnBackendDescriptor_t value = part.raw();
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<const void*>(&value));
  }
  Descriptor& set_handle(Name name) {
    cudnnHandle_t value = handle();
    return set(name, CUDNN_TYPE_HANDLE, static_cast<const void*>(&value));
  }
  bool try_finish() const { return cudnn().cudnnBackendFinalize(raw()) == CUDNN_STATUS_SUCCESS; }
  Descriptor finish() const {
    check(cudnn().cudnnBackendFinalize(raw()), "take a convolution");
    return *this;
  }

  /// Returns how many values there are, of which it writes at most `room`.
  int64_t get(Name name, Type type, void* values, int64_t room = 1) const {
    int64_t count = 0;
    check(cudnn().cudnnBackendGetAttribute(raw(), name, type, room, &count, values), "choose an algorithm");
    return count;
  }
  std::vector<Descriptor> get_all(Name name, cudnnBackendDescriptorType_t type, int64_t room) const {
    std::vector<Descriptor> found;
    std::vector<cudnnBackendDescriptor_t> raws(room);
    for (cudnnBackendDescriptor_t& each : raws) each = found.emplace_back(type).raw();
    const int64_t count =
        room == 0 ? 0 : get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<void*>(raws.data()), room);
    found.erase(found.begin() + std::min(count, room), found.end());
    return found;
  }

 private:
  /// Those that it refers to, which must outlive it.
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> owner_;
};

/// How the library names one of the three products, and its input, weight, output, window and scales.
struct Operation {
  cudnnBackendDescriptorType_t type;
  Descriptor::Name input, weight, output, window, alpha, beta;
};

Operation operation_for(Product product) {
#define WOOTZ_OPERATION(type, prefix, x, w, y)                                                         \
  {                                                                                                    \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, prefix##_##x, prefix##_##w, prefix##_##y, \
        prefix##_CONV_DESC, prefix##_ALPHA, prefix##_BETA                                              \
  }
  if (product == Product::Output)
    return WOOTZ_OPERATION(FORWARD, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD, X, W, Y);
  if (product == Product::InputGradient)
    return WOOTZ_OPERATION(BACKWARD_DATA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA, DX, W, DY);
  return WOOTZ_OPERATION(BACKWARD_FILTER, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER, X, DW, DY);
}

class Convolution final : public Executable {
 public:
  explicit Convolution(const LibraryConvolution& convolution)
      : given_(convolution),
        places_{given_.problem.input, given_.problem.weight, given_.problem.output},
        item_(static_cast<int64_t>(size_of(given_.problem.dtype))),
        plan_(choose_plan(describe())) {}

  size_t workspace_bytes() const override { return workspace_of(plan_); }

  std::shared_ptr<const Fence> launch(const Arguments& arguments) const override {
    std::array<void*, 3> arrays{};
    for (size_t i = 0; i < arrays.size(); ++i)
      arrays[i] = buffer_of(arguments, places_[i].buffer) + places_[i].offset * item_;
    void* workspace = arguments.workspace + given_.scratch_offset;
    const Descriptor pack =
        Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
            .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {1, 2, 3})
            .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                 static_cast<const void*>(arrays.data()), arrays.size())
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, static_cast<const void*>(&workspace))
            .finish();
    check(cudnn().cudnnSetStream(handle(), Gpu::current().stream), "convolve");
    check(cudnn().cudnnBackendExecute(handle(), plan_.raw(), pack.raw()), "convolve");
    return nullptr;
  }

 private:
  /// The library takes two or three spatial axes.
  size_t first_axis() const {
    const Axis& axis = given_.problem.axes[0];
    return axis.inputs * axis.taps * axis.outputs == 1 && axis.padding == 0 ? 1 : 0;
  }
  Shape of_axes(int64_t Axis::* member) const {
    Shape values;
    for (size_t i = first_axis(); i < given_.problem.axes.size(); ++i)
      values.push_back(given_.problem.axes[i].*member);
    return values;
  }

  /// Its channels are last in memory, and second in the library's order of axes.
  Descriptor tensor(int number, int64_t leading, int64_t Axis::* length, int64_t channels) const {
    Shape shape = of_axes(length);
    shape.insert_at(0, leading);
    shape.push_back(channels);
    Strides strides(shape.size(), 1);
    for (size_t axis = shape.size() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
    for (Shape* each : {&shape, &strides}) std::rotate(each->begin() + 1, each->end() - 1, each->end());
    const int64_t low_bits = places_[number].offset * item_ | kBufferAlignment;
    const cudnnDataType_t type = data_type(given_.problem.dtype);
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &type)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Shape{number + 1})
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Shape{low_bits & -low_bits})
        .finish();
  }

  Descriptor describe() const {
    const ConvolutionProblem& p = given_.problem;
    const bool wide = p.dtype == float64;
    const cudnnDataType_t sum_type = wide ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    const Shape padding = of_axes(&Axis::padding);
    const Descriptor window = Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
                                  .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &sum_type)
                                  .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode)
                                  .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Shape{std::ssize(padding)})
                                  .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding)
                                  .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding)
                                  .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, of_axes(&Axis::kernel_dilation))
                                  .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, of_axes(&Axis::stride))
                                  .finish();
    const Operation names = operation_for(given_.product);
    Descriptor operation(names.type);
    operation.set(names.input, tensor(0, p.batch, &Axis::inputs, p.groups * p.in_channels))
        .set(names.weight, tensor(1, p.groups * p.out_channels, &Axis::taps, p.in_channels))
        .set(names.output, tensor(2, p.batch, &Axis::outputs, p.groups * p.out_channels))
        .set(names.window, window);
    const auto scale_by = [&](auto one, Descriptor::Type type) {
      const decltype(one) zero = 0;
      operation.set(names.alpha, type, &one).set(names.beta, type, &zero);
    };
    wide ? scale_by(1.0, CUDNN_TYPE_DOUBLE) : scale_by(1.0F, CUDNN_TYPE_FLOAT);
    return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation.finish())
        .set_handle(CUDNN_ATTR_OPERATIONGRAPH_HANDLE)
        .finish();
  }

  bool is_allowed(cudnnBackendNumericalNote_t note) const {
    switch (note) {
      // In float32 that would be TF32.
      case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return given_.problem.dtype != float32;
      case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC: return !given_.deterministic;
      case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
      case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
      // These spread a NaN beyond the windows that hold it.
      case CUDNN_NUMERICAL_NOTE_FFT:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13: return false;
      default: return true;
    }
  }

  bool is_allowed(const Descriptor& choice) const {
    const Descriptor engine =
        choice.get_all(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
    // A later version may have more kinds.
    std::array<cudnnBackendNumericalNote_t, size_t{2} * CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
    const int64_t count =
        engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.data(), notes.size());
    return std::all_of(notes.begin(), notes.begin() + std::min(count, std::ssize(notes)),
                       [&](auto note) { return is_allowed(note); });
  }

  static int64_t workspace_of(const Descriptor& plan) {
    int64_t bytes = 0;
    plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &bytes);
    return bytes;
  }

  /// The first that the library's heuristics rank, so that no timing decides the order of a sum.
  Descriptor choose_plan(const Descriptor& graph) const {
    const ConvolutionProblem& p = given_.problem;
    // Room for padded copies of the arrays, and none for an im2col matrix.
    constexpr int64_t kAlwaysAllowed = 128 << 20;
    const int64_t most_bytes = kAlwaysAllowed + 4 * item_ * p.largest_array();
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      Descriptor ranking(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
      ranking.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
          .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
      if (!ranking.try_finish()) continue;
      const int64_t count =
          ranking.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0);
      for (const Descriptor& choice :
           ranking.get_all(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)) {
        if (!is_allowed(choice)) continue;
        Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        plan.set_handle(CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
            .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, choice);
        if (plan.try_finish() && workspace_of(plan) <= most_bytes) return plan;
      }
    }
    fail<std::runtime_error>("convolution: cuDNN has no algorithm for {} with {} taps in {}",
                             to_string(of_axes(&Axis::inputs)), to_string(of_axes(&Axis::taps)), p.dtype);
  }

  LibraryConvolution given_;
  std::array<ConvolutionProblem::Place, 3> places_;
  int64_t item_;
  Descriptor plan_;
};

}  // namespace

std::unique_ptr<Executable> prepare_convolution(const LibraryConvolution& convolution) {
  return std::make_unique<Convolution>(convolution);
}

}  // namespace wootz::cuda
