#include "core/util.h"
#include "cpu/gemm/decoding_microkernels.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"
#include "kernel/families/quantize.h"

namespace wootz::cpu {
namespace {

class Dequantize final : public CpuKernel {
 public:
  Dequantize(const family::Dequantize& family, const CallKernel& call)
      : parts_(family.parts_of(call)), out_(call.outputs[0]), decoder_(exact_decoder(parts_, out_.dtype)) {}

  std::string listing() const override { return "  decodes 16 values at a time\n"; }

  void run(const Arguments& arguments) const override {
    constexpr int64_t kPerTask = 1 << 16;
    const int64_t count = element_count(out_.shape);
    const Codes codes = codes_of(parts_, arguments, 0, count);
    parallel_for(ceil_div(count, kPerTask), [&](int64_t task) {
      const int64_t first = task * kPerTask;
      decoder_.decode(arguments.buffers[out_.buffer] + first * static_cast<int64_t>(size_of(out_.dtype)),
                      codes.from(first), std::min(kPerTask, count - first));
    });
  }

 private:
  QuantizedOperand parts_;
  Tensor out_;
  Decoder decoder_;
};

}  // namespace

std::unique_ptr<CpuKernel> make_kernel(const family::Dequantize& family, const CallKernel& call) {
  return std::make_unique<Dequantize>(family, call);
}

}  // namespace wootz::cpu
