#include "cuda/gpu.h"

#include <pthread.h>

#include <atomic>

#include "core/error.h"
#include "core/job.h"
#include "cuda/backend.h"

namespace wootz::cuda {
namespace {

std::atomic<bool> forked = false;

constexpr std::string_view kForked =
    "CUDA does not work in a child forked after the GPU was started: use the CPU there, or the 'spawn' start "
    "method";

}  // namespace

class Gpu::Event final : public IndexCheck {
 public:
  Event(Gpu& gpu, Spare parts, std::string_view op) : gpu_(gpu), parts_(parts), op_(op) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() override {
    if (forked) return;
    const std::scoped_lock guard(gpu_.spares_lock_);
    parts_.fault != nullptr ? gpu_.spare_checks_.push_back(parts_)
                            : gpu_.spare_events_.push_back(parts_.event);
  }

  Fault* fault() const override { return parts_.fault; }
  // It runs while an error unwinds too. If the GPU has failed, the next wait says so.
  void place() override { driver().cuEventRecord(parts_.event, gpu_.queue); }

  void wait() const override {
    if (!done_ || (!forked && gpu_.has_freed.exchange(false))) {
      current();
      check(driver().cuEventSynchronize(parts_.event), "finish its work");
      done_ = true;
    }
    if (faulted()) fail_index(op_, parts_.fault->index, parts_.fault->size_plus_one - 1);
  }

  bool passed() const override { return reached() && done_ && !faulted(); }

  /// Also if the GPU has failed, or is lost.
  bool reached() const override {
    if (done_ || forked) return true;
    const CUresult status = driver().cuEventQuery(parts_.event);
    if (status == CUDA_SUCCESS) done_ = true;
    return status != CUDA_ERROR_NOT_READY;
  }

 private:
  bool faulted() const { return parts_.fault != nullptr && parts_.fault->size_plus_one != 0; }

  Gpu& gpu_;
  Spare parts_;
  std::string_view op_;
  mutable std::atomic<bool> done_ = false;
};

Gpu::Gpu() {
  constexpr int kOldestCuda = 13000;
  const Driver& cu = driver();
  if (const CUresult status = cu.cuInit(0); status != CUDA_SUCCESS) {
    // What a child is told if another library had started CUDA in its parent.
    if (status == CUDA_ERROR_NOT_INITIALIZED) fail("{}", kForked);
    const char* reason = "unknown error";
    cu.cuGetErrorString(status, &reason);
    fail("there is no GPU to use: NVIDIA's driver says \"{}\"", reason);
  }
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  int version = 0;
  check(cu.cuDriverGetVersion(&version), "tell its version");
  if (version < kOldestCuda)
    fail("the GPU needs NVIDIA's driver 580 or later, for CUDA 13; this one is for CUDA {}", version / 1000);
  // The ranks on a host take its GPUs in turn.
  int count = 0;
  check(cu.cuDeviceGetCount(&count), "count the GPUs");
  check(cu.cuDeviceGet(&device, count > 0 ? job().local_rank % count : 0), "open the GPU");
  capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
               attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (capability < 80)
    fail("the GPU must be of architecture sm_80 (Ampere) or later; this one is sm_{}", capability);
  nvrtc();
  target = {fmt::format("sm_{}{}", capability, capability == 90 ? "a" : ""),
            attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)};

  check(cu.cuDevicePrimaryCtxRetain(&context_, device), "make a context");
  check(cu.cuCtxSetCurrent(context_), "use its context");
  check(cu.cuStreamCreate(&queue, CU_STREAM_DEFAULT), "make a stream");
  stream = queue;
  check(cu.cuStreamCreate(&download_stream, CU_STREAM_NON_BLOCKING), "make a stream");
  for (const auto& [words, bytes] :
       {std::pair{&counters, kCounters * sizeof(uint32_t)}, {&graph_fault, sizeof(Fault)}}) {
    check(cu.cuMemAllocAsync(words, bytes, queue), "allocate counters");
    check(cu.cuMemsetD8Async(*words, 0, bytes, queue), "clear counters");
  }
}

Gpu& Gpu::current() {
  // Never destroyed: the driver may be gone by the time that static objects are.
  static auto* const gpu = new Gpu;
  if (forked) fail<std::runtime_error>("{}", kForked);
  driver().cuCtxSetCurrent(gpu->context_);
  return *gpu;
}

bool lost_in_fork() { return forked; }

bool has_reached(const Fence& fence) {
  const auto* event = dynamic_cast<const IndexCheck*>(&fence);
  return event == nullptr || event->reached();
}

int Gpu::attribute(CUdevice_attribute which) const {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device), "describe the GPU");
  return value;
}

Gpu::Spare Gpu::take(bool with_fault) {
  constexpr size_t kFaultsAtOnce = 256;
  const std::scoped_lock guard(spares_lock_);
  Spare spare{};
  if (with_fault) {
    const auto idle = [](const Spare& each) {
      return each.event == nullptr || driver().cuEventQuery(each.event) == CUDA_SUCCESS;
    };
    if (spare_checks_.empty() || !idle(spare_checks_.front())) {
      void* block = nullptr;
      check(driver().cuMemHostAlloc(&block, kFaultsAtOnce * sizeof(Fault), CU_MEMHOSTALLOC_DEVICEMAP),
            "pin host memory");
      for (size_t i = 0; i < kFaultsAtOnce; ++i)
        spare_checks_.push_front({nullptr, static_cast<Fault*>(block) + i});
    }
    spare = spare_checks_.front();
    spare_checks_.pop_front();
    *spare.fault = {};
  } else if (!spare_events_.empty()) {
    spare.event = spare_events_.back();
    spare_events_.pop_back();
  }
  if (spare.event == nullptr)
    check(driver().cuEventCreate(&spare.event, CU_EVENT_DISABLE_TIMING), "make an event");
  return spare;
}

std::shared_ptr<Marker> Gpu::new_marker() { return std::make_shared<Event>(*this, take(false), ""); }
std::shared_ptr<IndexCheck> Gpu::new_check(std::string_view op) {
  return std::make_shared<Event>(*this, take(true), op);
}

}  // namespace wootz::cuda
