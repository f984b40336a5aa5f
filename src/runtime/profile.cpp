#include "wootz/profile.h"

#include <fmt/ranges.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "core/error.h"
#include "runtime/observers.h"
#include "runtime/runtime.h"
#include "wootz/errors.h"

namespace wootz {
namespace {

using runtime::Label;
using Time = runtime::Observer::Time;

// A trace of this many is some 150 MB. The totals go on without it.
constexpr size_t kMostEvents = 500'000;
// Above the number of any thread.
constexpr int kGpuTrack = 1 << 23;

double seconds_between(Time start, Time end) { return std::chrono::duration<double>(end - start).count(); }

/// With three digits, or all that come before the point.
std::string figure(double value) {
  return value == 0 ? "-"
                    : fmt::format("{:.{}f}", value,
                                  value < 0.9995  ? 3
                                  : value < 9.995 ? 2
                                  : value < 99.95 ? 1
                                                  : 0);
}

std::string duration(double seconds) {
  if (seconds == 0) return "0 s";
  if (seconds < 0.9995e-3) return figure(seconds * 1e6) + " us";
  return seconds < 0.9995 ? figure(seconds * 1e3) + " ms" : figure(seconds) + " s";
}

const char* name_of(DeviceType device) { return device == Device::cpu ? "cpu" : "gpu"; }

std::string to_json(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// Columns as wide as their cells; the first `numbers` are set to the right.
std::string aligned(const std::vector<std::vector<std::string>>& lines, size_t numbers) {
  std::vector<size_t> widths(lines[0].size());
  for (const auto& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
  }
  widths.back() = 0;
  std::string text;
  for (const auto& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) {
      text +=
          i < numbers ? fmt::format("{:>{}}", line[i], widths[i]) : fmt::format("{:<{}}", line[i], widths[i]);
      text += i + 1 < line.size() ? "  " : "\n";
    }
  }
  return text;
}

}  // namespace

/// It is guarded by the evaluation lock.
struct Profile::Record final : runtime::Observer {
  struct Event {
    uint32_t label;
    int track;
    Time start, end;
  };

  void saw(const Label& label, Time start, Time end) override {
    const ProfiledKernel& kernel = label.kernel;
    size_t at = labels.size();
    const auto [first, last] = by_name.equal_range(label.name);
    for (auto each = first; each != last; ++each) {
      const ProfiledKernel& known = labels[each->second].kernel;
      if (std::tie(known.device, known.bytes_read, known.bytes_written, known.flops, known.ops) ==
          std::tie(kernel.device, kernel.bytes_read, kernel.bytes_written, kernel.flops, kernel.ops))
        at = each->second;
    }
    if (at == labels.size()) {
      labels.push_back(label);
      by_name.emplace(label.name, at);
    }
    ++labels[at].kernel.calls;
    labels[at].kernel.seconds += seconds_between(start, end);
    if (events.size() < kMostEvents)
      events.push_back({static_cast<uint32_t>(at), track_for(label), start, end});
  }

  int track_for(const Label& label) {
    if (label.queued) return tracks.try_emplace(kGpuTrack, "GPU").first->first;
    thread_local const int thread = gettid();
    if (!tracks.contains(thread)) {
      std::array<char, 16> name{};
      pthread_getname_np(pthread_self(), name.data(), name.size());
      tracks[thread] = name.data();
    }
    return thread;
  }

  /// Takes the lock, once all that was launched has been seen.
  std::unique_lock<std::mutex> up_to_date() {
    std::unique_lock guard(runtime::evaluation_lock());
    if (!running) return guard;
    if (runtime::observers_await_gpu()) {
      guard.unlock();
      synchronize(Device(Device::gpu));
      guard.lock();
    }
    runtime::update_observers();
    if (running) ended = std::chrono::steady_clock::now();
    return guard;
  }

  std::vector<ProfiledKernel> kernels() const {
    std::vector<ProfiledKernel> all;
    for (const Label& each : labels) {
      if (each.is_kernel) all.push_back(each.kernel);
    }
    std::ranges::stable_sort(all, std::greater(), &ProfiledKernel::seconds);
    return all;
  }

  bool running = true;
  Time started, ended;
  /// Each has its totals.
  std::vector<Label> labels;
  std::unordered_multimap<std::string, size_t> by_name;
  std::vector<Event> events;
  std::map<int, std::string> tracks;
};

Profile::Profile() : record_(std::make_unique<Record>()) {
  const auto guard = record_->up_to_date();
  record_->started = record_->ended;
  runtime::add_observer(*record_);
}

Profile::~Profile() {
  const std::scoped_lock guard(runtime::evaluation_lock());
  runtime::remove_observer(*record_);
}

void Profile::stop() {
  const auto guard = record_->up_to_date();
  record_->running = false;
  runtime::remove_observer(*record_);
}

std::vector<ProfiledKernel> Profile::kernels() const {
  const auto guard = record_->up_to_date();
  return record_->kernels();
}

std::string Profile::table(size_t rows) const {
  constexpr size_t kNumbers = 6, kOpsWidth = 48;
  const auto guard = record_->up_to_date();
  const std::vector<ProfiledKernel> all = record_->kernels();
  double in_kernels = 0, in_the_rest = 0, planning = 0;
  int64_t calls = 0;
  size_t seen = 0;
  for (const Label& each : record_->labels) {
    (each.is_kernel ? in_kernels : planning) += each.kernel.seconds;
    calls += each.is_kernel ? each.kernel.calls : 0;
    seen += each.kernel.calls;
  }
  const auto share = [&](double seconds) {
    return fmt::format("{:.1f}%", in_kernels > 0 ? 100 * seconds / in_kernels : 0);
  };
  std::vector<std::vector<std::string>> lines{
      {"time", "share", "calls", "each", "GB/s", "GFLOP/s", "on", "kind", "dtype", "extent", "ops"}};
  for (const ProfiledKernel& each : all) {
    if (lines.size() > rows) {
      in_the_rest += each.seconds;
      continue;
    }
    lines.push_back({duration(each.seconds), share(each.seconds), std::to_string(each.calls),
                     duration(each.seconds / static_cast<double>(each.calls)),
                     figure(each.gigabytes_per_second()), figure(each.gigaflops_per_second()),
                     name_of(each.device), each.kind, std::string(to_string(each.dtype)), each.extent,
                     runtime::abridged(each.ops, kOpsWidth)});
  }
  std::string text = all.empty() ? "" : aligned(lines, kNumbers);
  if (all.size() > rows)
    text += fmt::format("{} more took {}, or {}.\n", all.size() - rows, duration(in_the_rest),
                        share(in_the_rest));
  text += fmt::format("In {}: {} for {} kernel{}, and {} to plan and compile.",
                      duration(seconds_between(record_->started, record_->ended)), duration(in_kernels),
                      calls, calls == 1 ? "" : "s", duration(planning));
  if (seen > kMostEvents) text += fmt::format(" The trace has the first {} events.", kMostEvents);
  return text;
}

void Profile::save(const std::filesystem::path& path) const {
  // A copy, so that no evaluation waits for the file.
  std::unique_lock guard = record_->up_to_date();
  const Record record = *record_;
  guard.unlock();
  std::vector<std::string> descriptions;
  descriptions.reserve(record.labels.size());
  for (const Label& each : record.labels) {
    const ProfiledKernel& kernel = each.kernel;
    const std::string facts =
        !each.is_kernel ? ""
                        : fmt::format(R"("ops":{},"bytes_read":{},"bytes_written":{},"flops":{:.0f})",
                                      to_json(fmt::format("{}", fmt::join(kernel.ops, " "))),
                                      kernel.bytes_read, kernel.bytes_written, kernel.flops);
    descriptions.push_back(fmt::format(R"("name":{},"cat":"{}","args":{{{}}})", to_json(each.name),
                                       each.is_kernel ? name_of(kernel.device) : "plan", facts));
  }

  const int process = getpid();
  std::ofstream file(path);
  const auto require_file = [&] {
    if (const int code = errno; !file)
      throw FileError(
          fmt::format("cannot write {}: {}", path.native(), std::generic_category().message(code)), code);
  };
  require_file();
  file << fmt::format(
      R"({{"traceEvents":[{{"ph":"M","pid":{},"name":"process_name","args":{{"name":"wootz"}}}})", process);
  for (const auto& [track, name] : record.tracks) {
    file << fmt::format(
        ",\n"
        R"({{"ph":"M","pid":{},"tid":{},"name":"thread_name","args":{{"name":{}}}}})",
        process, track, to_json(name));
  }
  for (const Record::Event& each : record.events) {
    file << fmt::format(
        ",\n"
        R"({{"ph":"X","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},{}}})",
        process, each.track, 1e6 * seconds_between(record.started, each.start),
        1e6 * seconds_between(each.start, each.end), descriptions[each.label]);
  }
  file << "]}\n";
  file.close();
  require_file();
}

}  // namespace wootz
