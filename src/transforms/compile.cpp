// compile: a function's tape, kept by the signature of its arguments.
//
// A call usually rebuilds the tape's nodes, which stay lazy and fuse with their neighbours. Where
// that would be much of the cost, it runs a `runtime::Routine` at once instead.

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <numeric>

#include "core/recently_used.h"
#include "runtime/routine.h"
#include "runtime/runtime.h"
#include "runtime/trace.h"
#include "transforms/collective_rules.h"
#include "transforms/tapes.h"

namespace wootz {
namespace {

using namespace transforms;

// For each function. Enough for the batch shapes of a loop that pads its sequences to a few lengths.
constexpr size_t kMostRecordings = 64;
// Fewer steps are rebuilt in a microsecond, and are likely to fuse with what follows.
constexpr size_t kLeastStepsToRun = 16;
// From here on, a function is worth evaluating its lazy arguments for.
constexpr size_t kLeastStepsToWait = 256;

/// A routine holds its inputs and its outputs together, where a graph lets each input go once it is
/// used. With more output than this, that memory matters and the time to rebuild nodes does not.
int64_t most_output_bytes(DeviceType device) {
  constexpr int64_t kOnCpu = 16 << 20;
  constexpr int64_t kShareOfGpu = 32;
  if (device == Device::cpu) return kOnCpu;
  static const auto on_gpu = static_cast<int64_t>(runtime::backend(device).total_memory()) / kShareOfGpu;
  return on_gpu;
}

std::atomic<bool>& enabled() {
  static std::atomic<bool> on = [] {
    const char* setting = std::getenv("WOOTZ_COMPILE");
    return setting == nullptr || std::string_view(setting) != "0";
  }();
  return on;
}

/// With `shapeless`, only which lengths are 0 or 1: an op may have been left out for those.
std::string with_signature(std::string key, const ArrayList& inputs, bool shapeless) {
  const auto put = [&](int64_t word) { key.append(reinterpret_cast<const char*>(&word), sizeof word); };
  const Stream stream = to_stream({});
  put(static_cast<int64_t>(key.size()));
  put(stream.index << 2 | static_cast<int>(stream.device.type) << 1 | static_cast<int>(shapeless));
  for (const array& each : inputs) {
    put(each.ndim() << 8 | static_cast<int>(each.dtype()));
    for (const int64_t length : each.shape()) put(shapeless ? std::min<int64_t>(length, 2) : length);
  }
  return key;
}

bool fits_any_shapes(const Tape& tape) {
  return std::ranges::all_of(tape.captured, [&](int value) { return tape.values[value].size() == 1; }) &&
         std::ranges::all_of(tape.steps, [](const Tape::Step& step) {
           return step.rules != nullptr ? step.argument_count() == 0
                                        : step.node.node()->as<primitive::Elementwise>() != nullptr;
         });
}

/// The value that each output is when no trace is under way, and custom steps only pass theirs on.
std::vector<int> sources_of_outputs(const Tape& tape) {
  std::vector<int> source(tape.values.size());
  std::iota(source.begin(), source.end(), 0);
  for (const Tape::Step& step : tape.steps) {
    for (int i = 0; step.rules != nullptr && i < step.output_count; ++i)
      source[step.first_output + i] = source[step.inputs[step.argument_count() + i]];
  }
  std::vector<int> sources = tape.outputs;
  for (int& each : sources) each = source[each];
  return sources;
}

/// Whether no input needs a kernel. Constants do not count: they are cheap to store.
bool have_values(const ArrayList& inputs, bool& all_stored) {
  const std::scoped_lock guard(runtime::evaluation_lock());
  return std::ranges::all_of(inputs, [&](const array& each) {
    all_stored &= each.node()->evaluated();
    return each.node()->evaluated() || each.node()->as<primitive::Constant>() != nullptr;
  });
}

/// Whether to run a routine differs between ranks, so it must not decide when a collective runs.
bool communicates(const ArrayList& arrays) {
  const std::scoped_lock guard(runtime::evaluation_lock());
  return needs_collective(arrays);
}

class Recording {
 public:
  Recording(Tape tape, std::shared_ptr<const void> note, bool shapeless)
      : note(std::move(note)),
        any_shapes(shapeless && fits_any_shapes(tape)),
        tape_(std::move(tape)),
        sources_(sources_of_outputs(tape_)) {
    std::vector<int> place(tape_.values.size(), kPassedThrough);
    for (const Tape::Step& step : tape_.steps)
      std::fill_n(&place[step.first_output], step.output_count, kComputed);
    std::array<int64_t, 2> bytes{};
    for (size_t i = 0; i < tape_.outputs.size(); ++i) {
      const array& value = tape_.values[tape_.outputs[i]];
      int& at = place[sources_[i]];
      if (at == kComputed) {
        at = static_cast<int>(computed_.size());
        computed_.push_back(static_cast<int>(i));
        bytes[static_cast<size_t>(value.node()->stream.device.type)] += value.node()->bytes();
        runs_alone_ &= value.size() > 0;
      }
      places_.push_back(at);
    }
    runs_alone_ &= !any_shapes && !computed_.empty() && tape_.steps.size() >= kLeastStepsToRun;
    for (const DeviceType device : {Device::cpu, Device::gpu}) {
      const int64_t made = bytes[static_cast<size_t>(device)];
      runs_alone_ &= made == 0 || made <= most_output_bytes(device);
    }
    runs_alone_ =
        runs_alone_ && !communicates(picked(tape_.values, tape_.captured)) &&
        std::ranges::none_of(tape_.steps, [](const Tape::Step& step) { return is_collective(step); });
    detach(tape_);
  }

  ArrayList call(const ArrayList& inputs) {
    bool all_stored = true;
    if (!runs_alone_ || runtime::Trace::active() ||
        (!have_values(inputs, all_stored) &&
         (tape_.steps.size() < kLeastStepsToWait || communicates(inputs)))) {
      return replay(tape_, inputs, any_shapes);
    }
    if (!all_stored) async_eval(inputs);
    const ArrayList results = run(inputs);
    ArrayList outputs;
    outputs.reserve(places_.size());
    for (size_t i = 0; i < places_.size(); ++i) {
      const int value = sources_[i];
      outputs.push_back(places_[i] >= 0             ? results[places_[i]]
                        : value < tape_.input_count ? inputs[value]
                                                    : tape_.values[value]);
    }
    return outputs;
  }

  const std::shared_ptr<const void> note;
  const bool any_shapes;

 private:
  static constexpr int kPassedThrough = -1;
  static constexpr int kComputed = -2;

  ArrayList run(const ArrayList& inputs) {
    std::shared_ptr<runtime::Routine> routine = routine_.load();
    while (true) {
      if (std::optional<ArrayList> results = routine != nullptr ? routine->run(inputs) : std::nullopt)
        return *std::move(results);
      routine_ = routine = routine_for(inputs);
    }
  }

  std::shared_ptr<runtime::Routine> routine_for(const ArrayList& inputs) const {
    // Nodes of their own, since two inputs may be one array, or a constant, this time only.
    ArrayList leaves;
    {
      const std::scoped_lock guard(runtime::evaluation_lock());
      for (const array& each : inputs)
        leaves.push_back(
            make_evaluated(each.node()->storage, each.dtype(), each.shape(), each.node()->stream));
    }
    const ArrayList outputs = picked(replay(tape_, leaves), computed_);
    return std::make_shared<runtime::Routine>(leaves, outputs);
  }

  Tape tape_;
  const std::vector<int> sources_;
  /// The distinct outputs that steps make, and for each output, which of those it is.
  std::vector<int> computed_, places_;
  bool runs_alone_ = true;
  std::atomic<std::shared_ptr<runtime::Routine>> routine_;
};

}  // namespace

struct CompileCache::State {
  std::shared_ptr<Recording> find(std::string_view key) {
    const std::scoped_lock guard(lock);
    const auto* found = recordings.find(key);
    return found != nullptr ? *found : nullptr;
  }

  void keep(std::string key, std::shared_ptr<Recording> recording) {
    // They die after the lock is let go, since their notes may wait for other locks.
    std::vector<std::shared_ptr<Recording>> dropped;
    const std::scoped_lock guard(lock);
    dropped = recordings.keep(std::move(key), std::move(recording));
  }

  bool shapeless = false;
  std::mutex lock;
  RecentlyUsed<Recording> recordings{kMostRecordings};
};

CompileCache::CompileCache(bool shapeless) : state_(std::make_unique<State>()) {
  state_->shapeless = shapeless;
}
CompileCache::~CompileCache() = default;

CompileCache::Result CompileCache::call(std::string key, const ArrayList& inputs,
                                        const std::function<Result(const ArrayList&)>& fun) {
  std::string loose = state_->shapeless ? with_signature(key, inputs, true) : std::string();
  std::string exact = with_signature(std::move(key), inputs, false);
  std::shared_ptr<Recording> recording = state_->shapeless ? state_->find(loose) : nullptr;
  if (recording == nullptr) recording = state_->find(exact);
  if (recording == nullptr) {
    Result first;
    const auto traced = [&](const ArrayList& arguments) {
      first = fun(arguments);
      return std::move(first.outputs);
    };
    Tape tape = record(traced, inputs, "compile");
    if (!first.repeatable) return {replay(tape, inputs), first.note, false};
    recording = std::make_shared<Recording>(std::move(tape), first.note, state_->shapeless);
    state_->keep(std::move(recording->any_shapes ? loose : exact), recording);
  }
  return {recording->call(inputs), recording->note};
}

ArrayFunction compile(ArrayFunction fun, bool shapeless) {
  return [fun = std::move(fun), cache = std::make_shared<CompileCache>(shapeless)](const ArrayList& inputs) {
    if (!compile_enabled()) return fun(inputs);
    return cache->call({}, inputs, [&](const ArrayList& given) { return CompileCache::Result{fun(given)}; })
        .outputs;
  };
}

void enable_compile() { enabled() = true; }
void disable_compile() { enabled() = false; }
bool compile_enabled() { return enabled(); }

}  // namespace wootz
