#include <hwy/cache_control.h>

#include "core/dtype.h"
#include "core/util.h"
#include "cpu/copy.h"
#include "cpu/indexing/picker.h"
#include "cpu/kernels.h"
#include "cpu/pages.h"
#include "cpu/threads.h"

namespace wootz::cpu {
namespace {

class Gather final : public CpuKernel {
 public:
  explicit Gather(const GatherKernel& kernel)
      : picker_("take", kernel, {row_major_strides(kernel.shape)}),
        source_(kernel.source.buffer),
        out_(kernel.out),
        item_(static_cast<int64_t>(size_of(kernel.source.dtype))),
        copy_(tile_copy(item_)) {}

  void run(const Arguments& arguments) const override {
    constexpr int64_t kBytesPerTask = 1 << 18;
    const int64_t count = picker_.count;
    const int64_t bytes = picker_.run * item_;
    const int64_t per_task = ceil_div(kBytesPerTask, std::max(bytes, kCacheLine / 4));
    const bool past_cache = count * bytes >= kStreamFrom;
    parallel_for(ceil_div(count, per_task), [&](int64_t task) {
      const int64_t last = std::min(count, (task + 1) * per_task);
      for (int64_t first = task * per_task; first < last; first += Picker::kBatch) {
        Picker::Offsets offsets;
        const int64_t batch = std::min(Picker::kBatch, last - first);
        picker_.locate(arguments, first, batch, offsets);
        move(arguments.buffers[out_] + first * bytes, arguments.buffers[source_], offsets, batch, past_cache);
      }
      if (past_cache) hwy::FlushStream();
    });
  }

  std::string listing() const override { return picker_.listing(); }

 private:
  void move(char* out, const char* source, const int64_t* offsets, int64_t count, bool past_cache) const {
    if (picker_.run == 1) {
      return with_word_type(item_, [&]<class T>(T) {
        for (int64_t i = 0; i < count; ++i)
          reinterpret_cast<T*>(out)[i] = reinterpret_cast<const T*>(source)[offsets[i]];
      });
    }
    const int64_t bytes = picker_.run * item_;
    if (picker_.run_stride == 1) return copy_runs_(out, source, offsets, item_, count, bytes, past_cache);
    for (int64_t i = 0; i < count; ++i, out += bytes)
      copy_(out, {0, 1}, source + offsets[i] * item_, {0, picker_.run_stride}, 1, picker_.run);
  }

  Picker picker_;
  int source_, out_;
  int64_t item_;
  TileCopy copy_;
  RunsCopy copy_runs_ = runs_copy();
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const GatherKernel& kernel, bool /*named*/) {
  return std::make_unique<Gather>(kernel);
}

}  // namespace wootz::cpu
