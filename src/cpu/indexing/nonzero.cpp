#include <fmt/format.h>

#include "core/util.h"
#include "cpu/kernels.h"
#include "cpu/tensors.h"
#include "cpu/threads.h"
#include "kernel/families/scatter.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/indexing/nonzero.cpp"
#include <hwy/foreach_target.h>
//
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace wootz::cpu::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

template <class T>
void list_block(const uint8_t* mask, int64_t block, int64_t size, const char* starts, char* target,
                int64_t room) {
  const hn::ScalableTag<T> d;
  const hn::Rebind<uint8_t, decltype(d)> bytes;
  const int64_t last = std::min(size, (block + 1) * family::Nonzero::kBlock);
  int64_t at = reinterpret_cast<const T*>(starts)[block];
  for (int64_t i = block * family::Nonzero::kBlock; i < last; i += hn::MaxLanes(d)) {
    const auto wanted = hn::Ne(hn::PromoteTo(d, hn::LoadN(bytes, mask + i, last - i)), hn::Zero(d));
    // A mask in shared memory may have changed since it was counted.
    const int64_t found = std::min<int64_t>(hn::CountTrue(d, wanted), room - at);
    hn::StoreN(hn::Compress(hn::Iota(d, i), wanted), d, reinterpret_cast<T*>(target) + at, found);
    at += found;
  }
}

}  // namespace

auto choose_listing(Dtype dtype) { return dtype == int32 ? &list_block<int32_t> : &list_block<int64_t>; }

}  // namespace wootz::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wootz::cpu {
namespace {

HWY_EXPORT(choose_listing);

class Nonzero final : public CpuKernel {
 public:
  explicit Nonzero(CallKernel call) : call_(std::move(call)) {}

  void run(const Arguments& arguments) const override {
    constexpr int64_t kBlocksPerTask = 32;
    const auto list = HWY_DYNAMIC_DISPATCH(choose_listing)(call_.outputs[0].dtype);
    const auto* mask = reinterpret_cast<const uint8_t*>(address_of(call_.inputs[0], arguments));
    parallel_for(ceil_div(blocks(), kBlocksPerTask), [&](int64_t task) {
      for (int64_t block = task * kBlocksPerTask; block < std::min(blocks(), (task + 1) * kBlocksPerTask);
           ++block) {
        list(mask, block, call_.inputs[0].shape[0], address_of(call_.inputs[1], arguments),
             address_of(call_.outputs[0], arguments), call_.outputs[0].shape[0]);
      }
    });
  }

  std::string listing() const override { return fmt::format("  {} blocks\n", blocks()); }

 private:
  int64_t blocks() const { return ceil_div(call_.inputs[0].shape[0], family::Nonzero::kBlock); }

  CallKernel call_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const family::Nonzero& /*family*/, const CallKernel& call) {
  return std::make_unique<Nonzero>(call);
}

}  // namespace wootz::cpu
#endif
