#include "cuda/indexing/pick_writer.h"

#include "cuda/geometry.h"

namespace wootz::cuda {

PickWriter::PickWriter(GatherKernel kernel, Operand beside, bool as_words)
    : kernel_(std::move(kernel)),
      beside_(std::move(beside)),
      item_(static_cast<int64_t>(size_of(kernel_.source.dtype))),
      type_(type_name(kernel_.source.dtype)) {
  if (as_words) widen_elements();
}

void PickWriter::widen_elements() {
  const std::array layouts{&kernel_.source.layout, &beside_.layout};
  int64_t all_bits = kernel_.shape.back();
  for (const Layout* each : layouts) {
    all_bits |= each->offset | (each->strides.back() == 1 ? 0 : 1);
    for (size_t axis = 0; axis + 1 < kernel_.shape.size(); ++axis) all_bits |= each->strides[axis];
  }
  for (const IndexOperand& each : kernel_.indices)
    all_bits |= each.axis_stride | (each.indices.layout.strides.back() == 0 ? 0 : 1);
  int64_t run = kBufferAlignment / item_;
  while (all_bits % run != 0) run /= 2;
  kernel_.shape.back() /= run;
  for (Layout* each : layouts) {
    each->offset /= run;
    for (size_t axis = 0; axis + 1 < kernel_.shape.size(); ++axis) each->strides[axis] /= run;
  }
  for (IndexOperand& each : kernel_.indices) each.axis_stride /= run;
  item_ *= run;
  type_ = fmt::format("Word<{}>", item_);
}

void PickWriter::store_only_winners(Strides numbers, Dtype dtype) {
  winners_ = {kWorkspaceBuffer, dtype, {std::move(numbers)}};
}

Launch PickWriter::write(std::string_view name, std::string_view header, std::string_view load,
                         std::string_view store) && {
  // Each element waits for its index, so a thread needs several under way.
  constexpr int kThreads = 256, kEach = 4;
  constexpr int64_t kSummingBlocks = 512;
  const size_t rank = kernel_.shape.size();
  std::vector<Strides> all{kernel_.source.layout.strides, beside_.layout.strides};
  bool wide = false;
  for (const IndexOperand& each : kernel_.indices) {
    all.push_back(each.indices.layout.strides);
    const int64_t most = each.axis_stride * static_cast<int64_t>(kernel_.indices.size());
    wide = wide || needs_wide_index({each.axis_size}, std::array{Strides{most}});
  }
  Writer out(wide || needs_wide_index(kernel_.shape, all));
  for (const auto& [field, operand] : {std::pair{"picked", &kernel_.source}, {"beside", &beside_}}) {
    const auto source = operand->buffer == kWorkspaceBuffer ? Fields::Late::Workspace : Fields::Late::Buffer;
    out.fields.pointer(field, type_, source, operand->buffer, operand->layout.offset * item_);
  }
  out.fields.pointer("fault", "Fault", Fields::Late::Fault);
  int64_t blocks = ceil_div(element_count(kernel_.shape), int64_t{kThreads} * kEach);

  out.line("void run() const {{");
  if (shared_size_ > 0) {
    out.line("extern __shared__ Word<16> memory[];");
    out.line("{0}* picked = reinterpret_cast<{0}*>(memory);", type_);
    out.line("for (int i = threadIdx.x; i < {}; i += {}) picked[i] = {{}};", out.index("size", shared_size_),
             kThreads);
    out.line("__syncthreads();");
    out.line("for (Index block = blockIdx.x; block < {}; block += gridDim.x) {{",
             out.index("blocks", blocks));
    blocks = std::min(blocks, kSummingBlocks);
  } else {
    out.line("const Index block = blockIdx.x;");
  }
  out.line("Index at[{0}], to[{0}];", kEach);
  out.line("bool wanted[{}];", kEach);
  out.unrolled("k", kEach);
  out.line("const Index position = (block * {} + k) * {} + threadIdx.x;", kEach, kThreads);
  out.line("wanted[k] = position < {};", out.index("count", element_count(kernel_.shape)));
  out.unravel("wanted[k] ? position : 0", kernel_.shape, 0, rank);
  out.line("at[k] = {};", out.offset("picked", all[0], 0, rank));
  out.line("to[k] = {};", is_row_major(kernel_.shape, all[1]) ? "wanted[k] ? position : 0"
                                                              : out.offset("beside", all[1], 0, rank));
  std::string entry = "0";
  for (size_t i = 0; i < kernel_.indices.size(); ++i) {
    const auto& [indices, size, stride] = kernel_.indices[i];
    const std::string field =
        out.fields.buffer(fmt::format("indices{}", i), indices.dtype, indices.buffer, indices.layout.offset);
    out.line("const Index pick{} = checked({}[{}], {}, fault);", i, field,
             out.offset(field, indices.layout.strides, 0, rank), out.index(field + "_size", size));
    out.line("at[k] += pick{} * {};", i, out.index(field + "_step", stride));
    entry = fmt::format("({}) * {}_size + pick{}", entry, field, i);
  }
  if (winners_) {
    out.line("wanted[k] &= {}[{}] == {};", out.fields.buffer("winners", winners_->dtype, winners_->buffer, 0),
             entry, out.offset("numbers", winners_->layout.strides, 0, rank));
  }
  out.line("}}");
  out.line("{} value[{}];", type_, kEach);
  out.unrolled("k", kEach);
  out.line("value[k] = {};", load);
  out.line("}}");
  out.unrolled("k", kEach);
  out.line("if (wanted[k]) {};", store);
  out.line("}}");
  if (shared_size_ > 0) {
    out.line("}}");
    out.line("__syncthreads();");
    out.line("for (int i = threadIdx.x; i < size; i += {}) atomic::add(this->picked + i, picked[i]);",
             kThreads);
  }
  out.line("}}");
  // A kernel's limit of shared memory is set once, so it cannot depend on the size.
  return make_launch(name, header, std::move(out.fields), out.text, blocks, kThreads,
                     {shared_size_ > 0 ? kSharedBytes : 0});
}

}  // namespace wootz::cuda
