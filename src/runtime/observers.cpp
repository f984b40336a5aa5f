#include "runtime/observers.h"

#include <algorithm>
#include <deque>

#include "core/error.h"
#include "cuda/backend.h"

namespace wootz::runtime {
namespace {

struct Audience {
  std::vector<Observer*> observers;
  /// Made for the first work on the GPU.
  std::unique_ptr<cuda::Stopwatch> stopwatch;
  /// The work that it is timing, oldest first.
  std::deque<std::shared_ptr<const Label>> queued;

  void tell(const Label& label, Observer::Time start, Observer::Time end) const {
    for (Observer* each : observers) each->saw(label, start, end);
  }

  void tell_of_queued(bool wait) {
    if (cuda::lost_in_fork()) queued.clear();
    for (; !queued.empty(); queued.pop_front()) {
      const std::optional<cuda::Stopwatch::Lap> lap = stopwatch->take(wait);
      if (!lap) break;
      tell(*queued.front(), lap->start, lap->end);
    }
  }
};

// Never destroyed, like all that evaluation uses.
Audience& audience() {
  static auto* const instance = new Audience;
  return *instance;
}

std::shared_ptr<const Label> host_label(std::string name) {
  return std::make_shared<Label>(Label{.kernel = {}, .name = std::move(name), .is_kernel = false});
}

}  // namespace

bool anyone_observes = cuda::has_range_tool();

std::string abridged(const std::vector<std::string>& ops, size_t width) {
  std::string text;
  for (auto each = ops.begin(); each != ops.end(); ++each) {
    if (std::find(ops.begin(), each, *each) != each) continue;
    const auto count = std::count(each, ops.end(), *each);
    const std::string word = count == 1 ? *each : fmt::format("{}*{}", *each, count);
    if (!text.empty() && text.size() + word.size() >= width) return text + " ...";
    text.append(text.empty() ? "" : " ").append(word);
  }
  return text;
}

std::shared_ptr<const Label> kernel_label(ProfiledKernel kernel) {
  constexpr size_t kWidth = 60;
  std::string name = fmt::format("{} {} {}", kernel.kind, kernel.dtype, kernel.extent);
  if (kernel.ops != std::vector{kernel.kind}) name += ": " + abridged(kernel.ops, kWidth);
  const bool queued = kernel.device == Device::gpu;
  return std::make_shared<Label>(Label{std::move(kernel), std::move(name), queued});
}

std::shared_ptr<const Label> transfer_label(DeviceType to, size_t bytes) {
  ProfiledKernel transfer{};
  transfer.kind = to == Device::gpu ? "upload" : "download";
  transfer.device = to;
  transfer.dtype = uint8;
  transfer.extent = std::to_string(bytes);
  transfer.ops = {transfer.kind};
  transfer.bytes_written = static_cast<int64_t>(bytes);
  return kernel_label(std::move(transfer));
}

std::shared_ptr<const Label> planning_label() { return host_label("plan and compile"); }
std::shared_ptr<const Label> graph_label() { return host_label("compiled function"); }

void add_observer(Observer& observer) {
  audience().observers.push_back(&observer);
  anyone_observes = true;
}

void remove_observer(Observer& observer) {
  std::erase(audience().observers, &observer);
  if (is_profiling()) return;
  audience() = {};
  anyone_observes = cuda::has_range_tool();
}

bool observers_await_gpu() { return !audience().queued.empty(); }
void update_observers() { audience().tell_of_queued(true); }
bool is_profiling() { return !audience().observers.empty(); }

void observe(const std::shared_ptr<const Label>& label, const std::function<void()>& work) {
  const cuda::Range range(label->name);
  if (!is_profiling()) return work();
  Audience& all = audience();
  if (!label->queued) {
    const Observer::Time start = std::chrono::steady_clock::now();
    work();
    return all.tell(*label, start, std::chrono::steady_clock::now());
  }
  if (all.stopwatch == nullptr) all.stopwatch = std::make_unique<cuda::Stopwatch>();
  all.stopwatch->time(work);
  all.queued.push_back(label);
  all.tell_of_queued(false);
}

}  // namespace wootz::runtime
