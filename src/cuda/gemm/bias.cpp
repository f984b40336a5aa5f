#include "cuda/gemm/bias.h"

#include <algorithm>

#include "core/buffer.h"

namespace wootz::cuda {
namespace {

using Kind = Instruction::Kind;

/// The one instruction that uses `value`, if it applies `op` and nothing stores the value; else -1.
int only_user(const FusedKernel& kernel, int value, Op op) {
  const auto uses = [&](const Instruction& each) { return std::ranges::count(each.args, value) > 0; };
  const auto user = std::ranges::find_if(kernel.code, uses);
  const bool alone = std::ranges::count_if(kernel.code, uses) == 1 &&
                     std::ranges::count(kernel.stores, value, &Store::value) == 0;
  return alone && user->kind == Kind::Apply && user->op == op ? static_cast<int>(user - kernel.code.begin())
                                                              : -1;
}

void drop_unused(FusedKernel& kernel) {
  std::vector<bool> used(kernel.code.size(), false);
  for (const Store& store : kernel.stores) used[store.value] = true;
  for (size_t i = used.size(); i-- > 0;) {
    for (const int arg : kernel.code[i].args) {
      if (used[i] && arg >= 0) used[arg] = true;
    }
  }
  std::vector<Instruction> code;
  std::vector<int> moved;
  for (Instruction each : kernel.code) {
    for (int& arg : each.args) arg = arg < 0 ? arg : moved[arg];
    moved.push_back(static_cast<int>(code.size()));
    if (used[moved.size() - 1]) code.push_back(each);
  }
  for (Store& store : kernel.stores) store.value = moved[store.value];
  kernel.code = std::move(code);
}

}  // namespace

std::optional<Access> take_bias(MatmulKernel& kernel) {
  constexpr int64_t kAlignedElements = kBufferAlignment / 2;
  FusedKernel& epilogue = kernel.epilogue;
  std::vector<Instruction>& code = epilogue.code;
  const Dtype dtype = kernel.a.dtype;
  if (!is_half(dtype) || kernel.product_dtype != float32 || kernel.n % kAlignedElements != 0 ||
      std::ranges::count(code, Kind::Product, &Instruction::kind) != 1) {
    return std::nullopt;
  }
  const auto product =
      static_cast<int>(std::ranges::find(code, Kind::Product, &Instruction::kind) - code.begin());
  const int sum = only_user(epilogue, product, Op::Add);
  const int rounded = sum < 0 ? -1 : only_user(epilogue, sum, Op::Cast);
  if (rounded < 0 || code[rounded].dtype != dtype) return std::nullopt;

  const Instruction& widened = code[code[sum].args[code[sum].args[0] == product ? 1 : 0]];
  if (widened.kind != Kind::Apply || widened.op != Op::Cast) return std::nullopt;
  const Instruction bias = code[widened.args[0]];
  if (bias.kind != Kind::Load || bias.dtype != dtype || bias.access.offset % kAlignedElements != 0 ||
      epilogue.strides_of(bias.access) != broadcast_strides({kernel.n}, epilogue.shape)) {
    return std::nullopt;
  }
  code[rounded] = {.kind = Kind::Product, .dtype = dtype};
  kernel.product_dtype = dtype;
  drop_unused(epilogue);
  return bias.access;
}

}  // namespace wootz::cuda
