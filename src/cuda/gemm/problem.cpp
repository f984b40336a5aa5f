#include "cuda/gemm/problem.h"

#include <bit>
#include <numeric>

#include "core/dtype.h"
#include "cuda/geometry.h"
#include "cuda/quantize.h"

namespace wootz::cuda {
namespace {

using Kind = Instruction::Kind;

/// The mask with its last two axes exchanged.
std::optional<Operand> turned(std::optional<Operand> mask) {
  if (mask) std::swap(mask->layout.strides.back(), mask->layout.strides[mask->layout.strides.size() - 2]);
  return mask;
}

bool needs_wide(const Problem& problem) {
  const MatmulKernel& kernel = problem.kernel;
  const auto wide = [&](const Problem::Side& side) {
    Shape shape = kernel.batch;
    Strides strides(side.matrix.layout.strides.begin(), side.matrix.layout.strides.begin() + shape.size());
    for (const auto& [length, stride] :
         {std::pair{side.rows, side.row_stride},
          {kernel.k, side.k_stride},
          side.index ? std::pair{side.index->axis_size, side.index->axis_stride}
                     : std::pair<int64_t, int64_t>{1, 0}}) {
      shape.push_back(length);
      strides.push_back(stride);
    }
    const Reach reach = reach_of(shape, {strides});
    return needs_wide_index({reach.highest - reach.lowest}, {});
  };
  const bool wide_copy = problem.grouping && needs_wide_index({problem.q.rows, problem.grouping->pitch}, {});
  return wide(problem.p) || wide(problem.q) || wide_copy ||
         needs_wide_index(kernel.epilogue.shape, kernel.epilogue.strides);
}

class MemberWriter {
 public:
  MemberWriter(const Problem& problem, Writer& out)
      : problem_(problem), kernel_(problem.kernel), out_(out), rank_(problem.rank()) {}

  void locate() {
    if (kernel_.a_index || kernel_.b_index || kernel_.segments)
      out_.fields.pointer("fault", "Fault", Fields::Late::Fault);
    out_.line("__forceinline__ auto locate(Index batch) const {{");
    out_.unravel("batch", kernel_.batch, 0, rank_);
    out_.line("Index begin = 0, end = {};", out_.index("depth", kernel_.k));
    if (const auto& ends = kernel_.segments) {
      const std::string first = element("segments", *ends);
      out_.line("begin = checked_end({}], depth, fault);", first);
      out_.line("end = checked_end({} + {}], depth, fault);", first,
                out_.index("segment_step", ends->layout.strides.back()));
    }
    if (problem_.split_depth > 0) {
      out_.line("begin = op::maximum(begin, i0 * {});", out_.index("split_depth", problem_.split_depth));
      out_.line("end = op::minimum(end, (i0 + 1) * split_depth);");
    }
    mask("of_p", problem_.p.mask);
    mask("of_q", problem_.q.mask);
    mask("of_out", problem_.swapped ? turned(kernel_.mask_out) : kernel_.mask_out);
    const std::string p = matrix("p", problem_.p);
    const std::string q = matrix("q", problem_.q);
    out_.line(
        "return Site<decltype(of_p), decltype(of_q), decltype(of_out)>{{{}, {}, begin, end, of_p, of_q, "
        "of_out}};",
        p, q);
    out_.line("}}");
    if (!problem_.grouping) return;
    out_.line("__forceinline__ auto pick_of(Index batch) const {{");
    out_.unravel("batch", kernel_.batch, 0, rank_);
    out_.line("return p_picks[{}];",
              out_.offset("p_picks", problem_.p.index->indices.layout.strides, 0, rank_));
    out_.line("}}");
  }

  void finish(int longest_run) {
    const FusedKernel& epilogue = kernel_.epilogue;
    const int run = vector_width(epilogue, longest_run);
    const Runs runs{epilogue, out_, run, kernel_.n % run != 0};
    declare_operands(epilogue, out_.fields);
    out_.line("static constexpr int kRun = {};", run);
    out_.line(
        "__forceinline__ void finish(Index batch, Index i{}, Index i{}, const Pack<Sum, kRun>& sums) const "
        "{{",
        rank_, rank_ + 1);
    out_.unravel("batch", kernel_.batch, 0, rank_);
    out_.line("constexpr int k = 0;");
    out_.line("const Index left = {} - i{};", out_.index("result_columns", kernel_.n), rank_ + 1);
    for (size_t i = 0; i < epilogue.strides.size(); ++i) {
      out_.line("const Index at{} = {};", i, out_.offset(strides_name(i), epilogue.strides[i], 0, rank_ + 2));
    }
    const int size = static_cast<int>(epilogue.code.size());
    for (int i = 0; i < size; ++i) {
      if (epilogue.code[i].kind != Kind::Scalar) runs.declare(i, 1);
      if (epilogue.code[i].access.strides >= 0) runs.load(i);
    }
    const ValueName name = [&](int value) {
      return epilogue.code[value].kind == Kind::Scalar ? fmt::format("in{}", value) : Runs::element(value);
    };
    out_.unrolled("j", run);
    for (int i = 0; i < size; ++i) {
      const Instruction& each = epilogue.code[i];
      if (each.kind == Kind::Product) out_.line("{} = to<{}>(sums.of[j]);", name(i), type_name(each.dtype));
      if (each.kind == Kind::Apply) out_.line("{} = {};", name(i), applied(epilogue, i, name));
    }
    out_.line("}}");
    for (size_t i = 0; i < epilogue.stores.size(); ++i) runs.store(i, name);
    out_.line("}}");
  }

 private:
  /// Declares the operand, and returns its subscript for this batch element without the bracket.
  std::string element(const std::string& name, const Operand& operand) {
    out_.fields.buffer(name, operand.dtype, operand.buffer, operand.layout.offset);
    return fmt::format("{}[{}", name, out_.offset(name, operand.layout.strides, 0, rank_));
  }

  /// Returns the offset of this batch element's matrix.
  std::string matrix(const std::string& name, const Problem::Side& side) {
    out_.fields.buffer(name, side.matrix.dtype, side.matrix.buffer, side.matrix.layout.offset);
    out_.index(name + "_row", problem_.grouping && name == "q" ? problem_.grouping->pitch : side.row_stride);
    out_.index(name + "_k", side.k_stride);
    std::string offset = out_.offset(name, side.matrix.layout.strides, 0, rank_);
    if (!side.index) return offset;
    const std::string picked = element(name + "_picks", side.index->indices);
    return fmt::format("{} + checked({}], {}, fault) * {}", offset, picked,
                       out_.index(name + "_count", side.index->axis_size),
                       out_.index(name + "_step", side.index->axis_stride));
  }

  void mask(const std::string& name, const std::optional<Operand>& mask) {
    if (!mask) return out_.line("NoMask {};", name);
    const std::string first = element(name + "_data", *mask);
    const Strides& strides = mask->layout.strides;
    out_.line("Mask<{}, {}> {}{{&{}], {}, {}}};", type_name(mask->dtype),
              std::countr_zero(static_cast<unsigned>(kernel_.block_size)), name, first,
              out_.index(name + "_i", strides[rank_]), out_.index(name + "_j", strides[rank_ + 1]));
  }

  const Problem& problem_;
  const MatmulKernel& kernel_;
  Writer& out_;
  size_t rank_;
};

}  // namespace

int64_t Problem::Side::matrix_step(size_t batch_rank) const {
  int64_t step = index ? index->axis_stride : 0;
  for (size_t axis = 0; axis < batch_rank; ++axis) step = std::gcd(step, matrix.layout.strides[axis]);
  return step;
}

int Problem::Side::width(size_t batch_rank) const {
  return static_cast<int>(std::gcd(
      std::gcd(matrix_step(batch_rank), kBufferAlignment / static_cast<int64_t>(size_of(matrix.dtype))),
      std::gcd(pitch(), matrix.layout.offset)));
}

Problem::Problem(const MatmulKernel& kernel, bool swapped, int64_t split_depth)
    : kernel(kernel),
      swapped(swapped),
      split_depth(split_depth),
      p{kernel.a,
        kernel.a_index,
        kernel.mask_lhs,
        kernel.m,
        kernel.row_stride(kernel.a),
        kernel.column_stride(kernel.a)},
      q{kernel.b,
        kernel.b_index,
        turned(kernel.mask_rhs),
        kernel.n,
        kernel.column_stride(kernel.b),
        kernel.row_stride(kernel.b)} {
  if (swapped) std::swap(p, q);
}

Writer Problem::start(int longest_run) const {
  Writer out(needs_wide(*this));
  out.line("using Element = {};", type_name(kernel.a.dtype));
  out.line("using Sum = {};", type_name(widened(kernel.a.dtype)));
  out.line("static constexpr bool kSwapped = {}, kGrouped = {}, kPAlongK = {}, kQAlongK = {};", swapped,
           grouping.has_value(), p.along_k(), q.along_k());
  out.line("static constexpr bool kQuantized = {};", kernel.quantized.has_value());
  if (kernel.quantized) declare_codes(out, *kernel.quantized);
  out.index("rows", p.rows);
  out.index("columns", q.rows);
  if (grouping) {
    out.fields.pointer("groups", "Groups", Fields::Late::Workspace, 0, grouping->groups);
    out.fields.pointer("order", "Index", Fields::Late::Workspace, 0, grouping->order);
    out.fields.pointer("sorted", type_name(kernel.a.dtype), Fields::Late::Workspace, 0, grouping->sorted);
    out.fields.divisor("member_rows", kernel.m);
  }
  MemberWriter members(*this, out);
  members.locate();
  if (longest_run > 0) members.finish(longest_run);
  return out;
}

}  // namespace wootz::cuda
