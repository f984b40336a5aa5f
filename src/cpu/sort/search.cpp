#include <fmt/format.h>

#include <cmath>

#include "core/dtype.h"
#include "core/util.h"
#include "cpu/kernels.h"
#include "cpu/tensors.h"
#include "cpu/threads.h"
#include "kernel/families/sort.h"

namespace wootz::cpu {
namespace {

// This many bisections run in step and without branches, so that their cache misses overlap.
constexpr int64_t kBatch = 128;

template <class T, bool kCountsEqual>
void search(const T* sequence, int64_t length, const T* values, int64_t count, int64_t* found) {
  const auto precedes = [](T element, T value) -> int64_t {
    // NaN comes after everything else.
    return kCountsEqual ? (element <= value) | std::isnan(value) : !(element >= value) & !std::isnan(element);
  };
  std::fill_n(found, count, 0);
  for (; length > 1; length -= length / 2) {
    const int64_t half = length / 2;
    for (int64_t i = 0; i < count; ++i)
      found[i] += half & -precedes(sequence[found[i] + half - 1], values[i]);
  }
  for (int64_t i = 0; i < count; ++i) found[i] += precedes(sequence[found[i]], values[i]);
}

template <class T>
class Search final : public CpuKernel {
 public:
  Search(const family::Search& family, CallKernel call)
      : call_(std::move(call)), search_(family.counts_equal ? search<T, true> : search<T, false>) {}

  void run(const Arguments& arguments) const override {
    constexpr int64_t kPerTask = 16 * kBatch;
    const auto* sequence = reinterpret_cast<const T*>(address_of(call_.inputs[0], arguments));
    const auto* values = reinterpret_cast<const T*>(address_of(call_.inputs[1], arguments));
    char* out = address_of(call_.outputs[0], arguments);
    const int64_t total = element_count(call_.outputs[0].shape);
    parallel_for(ceil_div(total, kPerTask), [&](int64_t task) {
      for (int64_t at = task * kPerTask; at < std::min(total, (task + 1) * kPerTask); at += kBatch) {
        const int64_t count = std::min(kBatch, total - at);
        int64_t found[kBatch];
        search_(sequence, call_.inputs[0].shape[0], values + at, count, found);
        if (call_.outputs[0].dtype == uint32) {
          std::copy_n(found, count, reinterpret_cast<uint32_t*>(out) + at);
        } else {
          std::copy_n(found, count, reinterpret_cast<int64_t*>(out) + at);
        }
      }
    });
  }

  std::string listing() const override { return fmt::format("  {} bisections at a time\n", kBatch); }

 private:
  CallKernel call_;
  decltype(&search<T, true>) search_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const family::Search& family, const CallKernel& call) {
  return with_element_type(call.inputs[0].dtype, [&]<class T>(T) -> std::unique_ptr<CpuKernel> {
    if constexpr (std::is_arithmetic_v<T> && sizeof(T) >= 4) return std::make_unique<Search<T>>(family, call);
    throw std::logic_error("a search was planned in a dtype that is not widened");
  });
}

}  // namespace wootz::cpu
