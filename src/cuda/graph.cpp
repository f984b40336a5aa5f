#include "cuda/backend.h"
#include "cuda/gpu.h"

namespace wootz::cuda {
namespace {

class Graph final : public Executable {
 public:
  Graph(CUgraph graph, std::string_view checks) : checks_(checks) {
    check(driver().cuGraphInstantiateWithFlags(&graph_, graph, 0), "make a graph");
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() override {
    if (!lost_in_fork()) driver().cuGraphExecDestroy(graph_);
  }

  std::shared_ptr<const Fence> launch(const Arguments& /*arguments*/) const override {
    Gpu& gpu = Gpu::current();
    check(driver().cuGraphLaunch(graph_, gpu.queue), "launch a graph");
    if (checks_.empty()) return nullptr;
    // The graph's address for faults is fixed, so each run's verdict is moved to a place of its own.
    const std::shared_ptr<IndexCheck> verdict = gpu.new_check(checks_);
    check(driver().cuMemcpyDtoHAsync(verdict->fault(), gpu.graph_fault, sizeof(Fault), gpu.queue),
          "copy from the GPU");
    check(driver().cuMemsetD8Async(gpu.graph_fault, 0, sizeof(Fault), gpu.queue), "clear a fault");
    verdict->place();
    return verdict;
  }

 private:
  CUgraphExec graph_ = nullptr;
  std::string_view checks_;
};

/// The queue itself cannot be recorded: other threads free memory on it, and it takes turns with
/// the default stream.
CUstream recording_stream() {
  static CUstream made = [] {
    CUstream stream = nullptr;
    check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "make a stream");
    return stream;
  }();
  return made;
}

}  // namespace

std::unique_ptr<Executable> record_graph(const std::function<void()>& launches) {
  Gpu& gpu = Gpu::current();
  const std::unique_lock guard(gpu.recording_lock, std::try_to_lock);
  if (!guard) return nullptr;
  check(driver().cuStreamBeginCapture(recording_stream(), CU_STREAM_CAPTURE_MODE_RELAXED), "record a graph");
  gpu.stream = recording_stream();
  gpu.recorded_checks = {};
  bool complete = true;
  try {
    launches();
  } catch (const std::exception&) {
    // An error that is not the recording's own comes again when the kernels are launched one by one.
    complete = false;
  }
  CUgraph graph = nullptr;
  complete &= driver().cuStreamEndCapture(std::exchange(gpu.stream, gpu.queue), &graph) == CUDA_SUCCESS;
  const std::unique_ptr<CUgraph_st, decltype(&cuGraphDestroy)> owner(graph, driver().cuGraphDestroy);
  return complete ? std::make_unique<Graph>(graph, gpu.recorded_checks) : nullptr;
}

void copy(void* to, const void* from, size_t bytes) {
  check(driver().cuMemcpyDtoDAsync(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from),
                                   bytes, Gpu::current().queue),
        "copy on the GPU");
}

}  // namespace wootz::cuda
