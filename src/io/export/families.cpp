// A new kernel family joins the format here, with a `Stored` of its own.

#include "kernel/families.h"

#include <cmath>

#include "io/export/stored.h"
#include "io/export/stored_collective.h"
#include "io/export/stored_custom_kernel.h"
#include "ops/attention.h"
#include "ops/convolution.h"
#include "ops/factor.h"
#include "ops/families.h"
#include "ops/fourier.h"
#include "wootz/wootz.h"

namespace wootz::io {

template <>
struct Stored<family::Scan> {
  using enum family::Scan::Kind;
  static constexpr std::string_view kName = "scan";
  static void fields(Fields& fields, family::Scan& scan) {
    fields.choice("function", scan.kind,
                  {{Sum, "sum"}, {Prod, "prod"}, {Min, "min"}, {Max, "max"}, {LogSumExp, "logsumexp"}});
    fields("reverse", scan.reverse);
    fields("inclusive", scan.inclusive);
  }
  static array rebuild(const family::Scan& scan, const Use& use) {
    const array& a = use.first_of(1);
    const Dtype wide = scan.kind == Prod && is_floating(use.dtype) ? float64 : widened(use.dtype);
    Use::expect(a.ndim() == 3 && wide != complex64 && (scan.kind != LogSumExp || is_floating(wide)) &&
                    (scan.kind != Sum || use.dtype != bool_),
                "three axes, and a dtype that the function takes");
    return ops::scan(scan, astype(a, wide), use.dtype, {});
  }
};

template <>
struct Stored<family::Sort> {
  static constexpr std::string_view kName = "sort";
  static void fields(Fields& fields, family::Sort& how) {
    fields("positions", how.positions);
    if (fields.has("kth", how.kth.has_value())) fields("kth", how.kth ? *how.kth : how.kth.emplace());
  }
  static array rebuild(const family::Sort& how, const Use& use) {
    const array& a = use.first_of(1);
    if (how.kth) return how.positions ? argpartition(a, *how.kth, -1) : partition(a, *how.kth, -1);
    return how.positions ? argsort(a, -1) : sort(a, -1);
  }
};

template <>
struct Stored<family::Search> {
  static constexpr std::string_view kName = "searchsorted";
  static void fields(Fields& fields, family::Search& search) { fields("right", search.counts_equal); }
  static array rebuild(const family::Search& search, const Use& use) {
    const array& sequence = use.first_of(2);
    return searchsorted(sequence, use.inputs[1], search.counts_equal ? "right" : "left");
  }
};

template <>
struct Stored<family::Scatter> {
  using enum family::Scatter::Mode;
  static constexpr std::string_view kName = "scatter";
  // `distinct` is left out: it is only a promise, which a file cannot be trusted to keep.
  static void fields(Fields& fields, family::Scatter& how) {
    fields.choice("function", how.mode,
                  {{Assign, "assign"}, {Add, "add"}, {Multiply, "multiply"}, {Min, "min"}, {Max, "max"}});
    fields("axes", how.axes);
    fields("position", how.position);
  }
  static array rebuild(const family::Scatter& how, const Use& use) {
    constexpr Update kUpdates[] = {Update::Assign, Update::Add, Update::Multiply, Update::Minimum,
                                   Update::Maximum};
    const ArrayList indices = use.after(2);
    return scatter(use.inputs[0], indices, use.inputs[1], how.axes, kUpdates[static_cast<int>(how.mode)],
                   how.position);
  }
};

/// Its shape depends on its input's values, so that input cannot depend on a function's arguments.
template <>
struct Stored<family::Nonzero> {
  static constexpr std::string_view kName = "nonzero";
  static void fields(Fields& /*fields*/, family::Nonzero& /*nonzero*/) {}
  static array rebuild(const family::Nonzero& /*nonzero*/, const Use& /*use*/) {
    fail("expected its result as data");
  }
};

bool is_stored_as_data(const Family& family) {
  return std::holds_alternative<family::Nonzero>(family.parameters);
}

template <>
struct Stored<family::Fourier> {
  static constexpr std::string_view kName = "fourier";
  static void fields(Fields& fields, family::Fourier& transform) {
    fields("inverse", transform.inverse);
    fields("real", transform.real);
    fields("axis", transform.axis);
    double scale = transform.scale;
    fields("scale", scale);
    transform.scale = static_cast<float>(scale);
  }
  static array rebuild(const family::Fourier& transform, const Use& use) {
    const auto [inverse, real, axis, scale] = transform;
    const array& a = use.first_of(1);
    Use::expect(
        std::ssize(use.shape) == a.ndim() && axis >= 0 && (real ? axis == a.ndim() - 1 : axis < a.ndim()),
        "an axis of the input, and for a real signal the last");
    const int64_t n = inverse ? use.shape[axis] : a.shape(axis);
    Use::expect(a.dtype() == (real && !inverse ? float32 : complex64) &&
                    a.shape(axis) == (real && inverse ? n / 2 + 1 : n),
                "the dtype and length of a signal or of its spectrum");
    return ops::fourier(transform, a, n, {});
  }
};

template <>
struct Stored<family::Convolution> {
  using enum family::Convolution::Product;
  static constexpr std::string_view kName = "convolution";
  static void fields(Fields& fields, family::Convolution& convolution) {
    auto& [product, window] = convolution;
    fields.choice(
        "result", product,
        {{Output, "output"}, {InputGradient, "input_gradient"}, {WeightGradient, "weight_gradient"}});
    fields("stride", window.stride);
    fields("padding", window.padding);
    fields("kernel_dilation", window.kernel_dilation);
    fields("input_dilation", window.input_dilation);
    fields("groups", window.groups);
    fields("flip", window.flip);
  }
  static array rebuild(const family::Convolution& convolution, const Use& use) {
    const auto& [product, window] = convolution;
    const array& a = use.first_of(2);
    const array& b = use.inputs[1];
    Use::expect(a.dtype() == use.dtype && b.dtype() == use.dtype, "one dtype");
    // A gradient is valid if the convolution that it belongs to is.
    const array result = zeros(use.shape, use.dtype);
    if (product == Output) return forward(window, a, b, use.shape);
    if (product == InputGradient) {
      forward(window, result, b, a.shape());
      return ops::convolution_input_gradient(window, a, b, use.shape, {});
    }
    forward(window, a, result, b.shape());
    return ops::convolution_weight_gradient(window, a, b, use.shape, {});
  }

  static array forward(const ops::ConvolutionWindow& window, const array& input, const array& weight,
                       const Shape& output) {
    const size_t rank = window.stride.size();
    for (const Shape* each : {&window.padding, &window.kernel_dilation, &window.input_dilation})
      Use::expect(each->size() == rank, "a window with one value for each axis");
    for (const Shape* each : {&input.shape(), &weight.shape(), &output})
      Use::expect(each->size() == rank + 2, "two more axes than the window has");
    Shape padding_after;
    for (size_t i = 0; i < rank; ++i) {
      const auto span = [i](const Shape& shape, const Shape& steps) {
        return __int128_t{shape[i + 1] - 1} * steps[i];
      };
      const __int128_t exact = span(output, window.stride) + span(weight.shape(), window.kernel_dilation) -
                               span(input.shape(), window.input_dilation) - window.padding[i];
      padding_after.push_back(static_cast<int64_t>(std::clamp<__int128_t>(exact, INT64_MIN, INT64_MAX)));
    }
    array made = conv_general(input, weight, window.stride, window.padding, padding_after,
                              window.kernel_dilation, window.input_dilation, window.groups, window.flip);
    Use::expect(made.shape() == output, "the batch and channels of the input and the weight in the output");
    return made;
  }
};

template <>
struct Stored<family::Attention> {
  static constexpr std::string_view kName = "attention";
  static void fields(Fields& fields, family::Attention& attention) {
    fields("scale", attention.scale);
    fields("window", attention.window);
    fields("causal", attention.causal);
    fields("mask", attention.masked);
    fields("sinks", attention.sinks);
    fields("backward", attention.backward);
  }
  static ArrayList rebuild(family::Attention attention, const Use& use) {
    const bool backward = std::exchange(attention.backward, false);
    const ArrayList rest = use.after(attention.forward_inputs());
    const ArrayList inputs(use.inputs.begin(), use.inputs.end() - std::ssize(rest));
    check(attention, inputs);
    ArrayList results = ops::attention(attention, inputs, {});
    Use::expect(rest.size() == (backward ? 3 : 0), "three more inputs just for the backward pass");
    if (!backward) return results;
    Use::expect(form_of(rest[0]) == form_of(results[0]) && form_of(rest[1]) == form_of(results[1]) &&
                    form_of(rest[2]) == form_of(results[0]),
                "the output, its statistics and its cotangent");
    results = ops::attention_backward(attention, inputs, rest[0], rest[1], rest[2], {});
    return {results[0], results[1], results[2]};
  }

  static void check(const family::Attention& attention, const ArrayList& inputs) {
    const array &q = inputs[0], &k = inputs[1], &v = inputs[2];
    // Throws unless these three and the window fit together.
    fast::scaled_dot_product_attention(q, k, v, 1, {.window_size = attention.window});
    Use::expect(k.dtype() == q.dtype() && v.dtype() == q.dtype(), "one dtype");
    Use::expect(attention.scale > 0 && std::isnormal(static_cast<float>(attention.scale)),
                "a positive scale");
    Use::expect(
        !attention.masked || ((inputs[3].dtype() == bool_ || inputs[3].dtype() == q.dtype()) &&
                              inputs[3].shape() == Shape{q.shape(0), q.shape(1), q.shape(2), k.shape(2)}),
        "a mask with an element for each score");
    Use::expect(!attention.sinks || form_of(inputs.back()) == Form{q.dtype(), {q.shape(0), q.shape(1)}},
                "a sink for each head of each example");
  }
};

template <>
struct Stored<family::Dequantize> {
  static constexpr std::string_view kName = "dequantize";
  static void fields(Fields& fields, family::Dequantize& each) { format_fields(fields, each.format); }
  static array rebuild(const family::Dequantize& each, const Use& use) {
    const bool affine = each.format.is_affine();
    const array& codes = use.first_of(affine ? 3 : 2);
    return dequantize(codes, use.inputs[1], affine ? std::optional(use.inputs[2]) : std::nullopt,
                      each.format.group_size, each.format.bits, mode_of(each.format), {}, use.dtype);
  }
};

template <>
struct Stored<family::Hadamard> {
  static constexpr std::string_view kName = "hadamard";
  static void fields(Fields& fields, family::Hadamard& transform) { fields("scale", transform.scale); }
  static array rebuild(const family::Hadamard& transform, const Use& use) {
    return hadamard_transform(astype(use.first_of(1), use.dtype), transform.scale);
  }
};

template <>
struct Stored<family::Factor> {
  using enum family::Factor::Kind;
  static constexpr std::string_view kName = "factor";
  static void fields(Fields& fields, family::Factor& how) {
    fields.choice("function", how.kind,
                  {{Lu, "lu"},
                   {Cholesky, "cholesky"},
                   {Qr, "qr"},
                   {Svd, "svd"},
                   {Eigh, "eigh"},
                   {Eig, "eig"},
                   {Solve, "solve_triangular"}});
    fields("vectors", how.vectors);
    fields("upper", how.upper);
    fields("unit", how.unit);
  }
  static ArrayList rebuild(const family::Factor& how, const Use& use) {
    const array& a = use.first_of(how.kind == Solve ? 2 : 1);
    const array& b = use.inputs.back();
    Use::expect(a.ndim() == 3 && b.ndim() == 3 && a.dtype() == b.dtype() && is_inexact(a.dtype()) &&
                    !is_half(a.dtype()),
                "lists of matrices of float32, float64 or complex64");
    Use::expect(how.kind == Lu || how.kind == Qr || how.kind == Svd || a.shape(1) == a.shape(2),
                "square matrices");
    Use::expect(a.shape(0) == b.shape(0) && a.shape(2) == b.shape(2),
                "right-hand sides that fit the triangles");
    Use::expect(!how.vectors || how.kind == Svd || how.kind == Eigh || how.kind == Eig,
                "a function that has vectors");
    return transposed(ops::factor(how.name(), how, transposed(use.inputs), {}));
  }

  /// The step has matrices by columns, and the op by rows.
  static ArrayList transposed(ArrayList arrays) {
    for (array& each : arrays) each = each.ndim() == 3 ? swapaxes(each, 1, 2) : each;
    return arrays;
  }
};

template <>
struct Stored<family::Reinterpret> {
  static constexpr std::string_view kName = "reinterpret";
  static void fields(Fields& /*fields*/, family::Reinterpret& /*none*/) {}
  static array rebuild(const family::Reinterpret& /*none*/, const Use& use) {
    return reshape(view(flatten(use.first_of(1)), use.dtype), use.shape);
  }
};

namespace {

template <class... Families>
constexpr auto decoders_of(const std::variant<Families...>* /*variant*/) {
  return std::array{decoder_of<Families>()...};
}

}  // namespace

Step encode(const Family& family) {
  return std::visit([](const auto& each) { return encoded(each); }, family.parameters);
}

std::span<const Decoder> family_decoders() {
  static constexpr auto kAll = decoders_of(static_cast<const decltype(Family::parameters)*>(nullptr));
  return kAll;
}

}  // namespace wootz::io
