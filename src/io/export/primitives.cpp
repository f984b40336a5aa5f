#include "core/util.h"
#include "io/export/stored.h"
#include "wootz/algebra.h"
#include "wootz/quantized.h"

namespace wootz::io {

using namespace primitive;

namespace {

void layout_fields(Fields& fields, Layout& layout) {
  fields("strides", layout.strides);
  fields("offset", layout.offset);
}

/// Whether each axis steps over all that the axes with smaller steps reach.
bool is_one_to_one(const Shape& shape, const Strides& strides) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) axes.emplace_back(std::abs(strides[axis]), shape[axis]);
  }
  std::ranges::sort(axes);
  int64_t reach = 0;
  for (const auto& [step, length] : axes) {
    if (step <= reach) return false;
    reach += step * (length - 1);
  }
  return true;
}

}  // namespace

template <>
struct Stored<Constant> {
  static constexpr std::string_view kName = "constant";
  static void fields(Fields& fields, Constant& constant) {
    auto bits = static_cast<int64_t>(constant.bits);
    fields("bits", bits);
    constant.bits = bits;
  }
  static array rebuild(const Constant& constant, const Use& use) {
    const size_t width = use.dtype == bool_ ? 1 : 8 * size_of(use.dtype);
    Use::expect(use.inputs.empty() && std::bit_width(constant.bits) <= width,
                "no inputs, and bits that fit the dtype");
    return make_array(constant, use.dtype, use.shape, to_stream({}));
  }
};

template <>
struct Stored<Iota> {
  static constexpr std::string_view kName = "iota";
  static void fields(Fields& /*fields*/, Iota& /*iota*/) {}
  static array rebuild(const Iota& /*iota*/, const Use& use) {
    Use::expect(use.inputs.empty(), "no inputs");
    return ops::iota(element_count(use.shape), {});
  }
};

template <>
struct Stored<Elementwise> {
  static constexpr std::string_view kName = "elementwise";
  static void fields(Fields& fields, Elementwise& each) {
    std::string name(info(each.op).name);
    fields("function", name);
    const OpInfo* row = std::ranges::find(kOps, name, &OpInfo::name);
    if (row == std::end(kOps)) Fields::fail_unknown("function", name);
    each.op = static_cast<Op>(row - kOps);
  }
  static array rebuild(const Elementwise& each, const Use& use) {
    const array& a = use.first_of(info(each.op).arity);
    const array& b = use.inputs.back();
    switch (each.op) {
#define WOOTZ_OPERANDS_OF_1 a
#define WOOTZ_OPERANDS_OF_2 a, b
#define WOOTZ_OP(Name, name, arity, rule, cost, summary) \
  case Op::Name: return wootz::name(WOOTZ_OPERANDS_OF_##arity);
#include "wootz/elementwise.def"
      case Op::Cast: return astype(a, use.dtype);
      case Op::Bitcast: return view(a, use.dtype);
      case Op::Where: return where(a, use.inputs[1], b);
      case Op::Real: return real(a);
      case Op::Imag: return imag(a);
      case Op::Complex: return ops::make_complex(a, b, {});
      case Op::Threefry: break;
    }
    Use::expect(a.dtype() == uint64 && b.dtype() == uint64, "uint64");
    return ops::apply(Op::Threefry, uint64, {a.node(), b.node()}, to_stream({}));
  }
};

template <>
struct Stored<Reduce> {
  static constexpr std::string_view kName = "reduce";
  static void fields(Fields& fields, Reduce& reduce) {
    using enum Reducer;
    fields.choice(
        "function", reduce.reducer,
        {{Sum, "sum"}, {Prod, "prod"}, {Min, "min"}, {Max, "max"}, {ArgMin, "argmin"}, {ArgMax, "argmax"}});
    Axes axes = axes_of(reduce);
    fields("axes", axes);
    reduce.axes = ops::axis_bits("its axes", axes, kMaxRank);
  }
  static array rebuild(const Reduce& reduce, const Use& use) {
    const array& a = use.first_of(1);
    const Axes axes = axes_of(reduce);
    const bool keepdims = std::ssize(use.shape) == a.ndim();
    switch (reduce.reducer) {
      case Reducer::Sum: return sum(a, axes, keepdims);
      case Reducer::Prod: return prod(a, axes, keepdims);
      case Reducer::Min: return min(a, axes, keepdims);
      case Reducer::Max: return max(a, axes, keepdims);
      default: break;
    }
    Use::expect(!axes.empty() && axes.back() - axes[0] + 1 == std::ssize(axes), "adjacent axes");
    const auto find = reduce.reducer == Reducer::ArgMin ? argmin : argmax;
    const array positions = find(flatten(a, axes[0], axes.back()), axes[0], false, {});
    return keepdims ? expand_dims(positions, axes) : positions;
  }
  static Axes axes_of(const Reduce& reduce) {
    Axes axes;
    for (uint64_t bits = reduce.axes; bits != 0; bits &= bits - 1) axes.push_back(std::countr_zero(bits));
    return axes;
  }
};

template <>
struct Stored<View> {
  static constexpr std::string_view kName = "view";
  static void fields(Fields& fields, View& view) {
    layout_fields(fields, view.layout);
    fields("row_major", view.row_major);
  }
  static array rebuild(const View& view, const Use& use) {
    const ArrayList dependencies = use.after(1);
    array result = as_strided(use.inputs[0], use.shape, view.layout.strides, view.layout.offset);
    if (view.row_major) result = contiguous(result);
    return dependencies.empty() ? result : depends({result}, dependencies)[0];
  }
};

template <>
struct Stored<Concatenate> {
  static constexpr std::string_view kName = "concatenate";
  static void fields(Fields& fields, Concatenate& join) { fields("axis", join.axis); }
  static array rebuild(const Concatenate& join, const Use& use) { return concatenate(use.inputs, join.axis); }
};

template <>
struct Stored<SliceUpdate> {
  static constexpr std::string_view kName = "slice_update";
  static void fields(Fields& fields, SliceUpdate& update) { layout_fields(fields, update.region); }
  static array rebuild(SliceUpdate update, const Use& use) {
    const array& base = use.first_of(2);
    const array& values = use.inputs[1];
    Layout& region = update.region;
    // Throws if the region leaves the base.
    as_strided(base, values.shape(), region.strides, region.offset);
    Use::expect(values.dtype() == base.dtype() && is_one_to_one(values.shape(), region.strides),
                "one dtype, and a region with no element twice");
    for (int axis = 0; axis < values.ndim(); ++axis) region.strides[axis] *= values.shape(axis) > 1 ? 1 : 0;
    return make_array(std::move(update), base.dtype(), base.shape(), to_stream({}),
                      {base.node(), values.node()});
  }
};

template <>
struct Stored<Gather> {
  static constexpr std::string_view kName = "gather";
  static void fields(Fields& fields, Gather& picks) {
    fields("axes", picks.axes);
    fields("position", picks.position);
  }
  static array rebuild(const Gather& picks, const Use& use) {
    const ArrayList indices = use.after(1);
    return gather(use.inputs[0], indices, picks.axes, picks.position);
  }
};

template <>
struct Stored<Matmul> {
  using enum Matmul::Extra;
  static constexpr std::string_view kName = "matmul";
  /// The inputs after the two operands, in the order in which both files and nodes have them.
  static constexpr std::array<std::pair<Matmul::Extra, const char*>, kExtraCount> kExtras{
      {{MaskOut, "mask_out"},
       {MaskLhs, "mask_lhs"},
       {MaskRhs, "mask_rhs"},
       {AIndex, "lhs_indices"},
       {BIndex, "rhs_indices"},
       {Segments, "segments"},
       {Scales, "scales"},
       {Biases, "biases"}}};
  static_assert(std::ranges::is_sorted(kExtras, {}, [](const auto& each) { return each.first; }));

  static void fields(Fields& fields, Matmul& product) {
    for (const auto& [extra, name] : kExtras) {
      bool present = product.has(extra);
      if (fields.has(name, present)) fields(name, present);
      product.present |= static_cast<unsigned>(present) << extra;
    }
    if (fields.has("block_size", product.block_size != 0)) fields("block_size", product.block_size);
    if (!fields.has("mode", product.format.has_value())) return;
    format_fields(fields, product.format ? *product.format : product.format.emplace());
    fields("transpose", product.transposed);
  }

  static array rebuild(const Matmul& product, const Use& use) {
    array result = in_operand_dtype(product, use);
    const Node& node = *result.node();
    const bool may_widen = product.format ? !product.format->is_affine() : product.present == 0;
    if (!may_widen || use.dtype != widened(node.dtype) || node.as<Matmul>() == nullptr) return result;
    // The sums, before they are rounded.
    return make_array(node.primitive, use.dtype, node.shape, node.stream, node.inputs);
  }

  static array in_operand_dtype(const Matmul& product, const Use& use) {
    const array& a = use.first_of(product.input_of(kExtraCount));
    const array& b = use.inputs[1];
    const auto extra = [&](Matmul::Extra which) {
      return product.has(which) ? std::optional(use.inputs[product.input_of(which)]) : std::nullopt;
    };
    const auto only = [&](auto... extras) { return (product.present & ~((1U << extras) | ...)) == 0; };
    Use::expect(a.ndim() >= 2 && b.ndim() >= 2, "matrices");
    if (const auto& format = product.format) {
      Use::expect(product.has(Scales) && only(AIndex, BIndex, Scales, Biases), "scales, and no masks");
      return gather_qmm(a, b, *extra(Scales), extra(Biases), extra(AIndex), extra(BIndex), product.transposed,
                        format->group_size, format->bits, mode_of(*format));
    }
    if (product.present == 0) return matmul(a, b);
    if (only(AIndex, BIndex)) return gather_mm(a, b, extra(AIndex), extra(BIndex));
    if (only(MaskOut, MaskLhs, MaskRhs))
      return block_masked_mm(a, b, product.block_size, extra(MaskOut), extra(MaskLhs), extra(MaskRhs));
    Use::expect(only(Segments), "masks, indices or segments, and not two of those");
    return segmented(a, b, *extra(Segments));
  }

  /// `segmented_mm` takes no batch of operands, which `vmap` gives it.
  static array segmented(const array& a, const array& b, const array& segments) {
    const array whole = matmul(a, b);
    const Shape batch(whole.shape().begin(), whole.shape().end() - 2);
    const auto has_batch = [&](const array& x, int more) {
      return x.ndim() == std::ssize(batch) + more &&
             std::equal(batch.begin(), batch.end(), x.shape().begin());
    };
    Use::expect(is_floating(a.dtype()) && a.dtype() == b.dtype() && has_batch(a, 2) && has_batch(b, 2) &&
                    has_batch(segments, 1) && segments.shape(-1) == 2,
                "real operands of one dtype and batch, and a segment for each");
    const array bounds = ops::index_array(kName, segments, {});
    return make_array(Matmul{1U << Segments}, a.dtype(), whole.shape(), to_stream({}),
                      {a.node(), b.node(), bounds.node()});
  }
};

Step encode(const Primitive& primitive) {
  return std::visit(Overloaded{[](const primitive::Call& call) { return encode(*call.family); },
                               [](Data) -> Step { fail<std::logic_error>("data is not an op"); },
                               [](Part) -> Step { fail<std::logic_error>("a part is not an op"); },
                               [](const auto& each) { return encoded(each); }},
                    primitive);
}

std::span<const Decoder> primitive_decoders() {
  static constexpr Decoder kAll[] = {
      decoder_of<Constant>(),    decoder_of<Iota>(),   decoder_of<Elementwise>(),
      decoder_of<Reduce>(),      decoder_of<View>(),   decoder_of<Concatenate>(),
      decoder_of<SliceUpdate>(), decoder_of<Gather>(), decoder_of<Matmul>()};
  // All but data, calls and parts.
  static_assert(std::size(kAll) + 3 == std::variant_size_v<Primitive>);
  return kAll;
}

}  // namespace wootz::io
