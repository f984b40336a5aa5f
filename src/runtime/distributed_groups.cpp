// Which processes make up each group, and which library carries its arrays.

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>
#include <set>

#include "core/error.h"
#include "core/job.h"
#include "core/messenger.h"
#include "core/mpi_library.h"
#include "cuda/nccl.h"
#include "wootz/distributed.h"

namespace wootz::distributed {
namespace {

/// Every member's value, in the order of the ranks.
template <class Plain>
std::vector<Plain> from_all(const Team& team, const char* op, const Plain& own) {
  std::vector<Plain> all(team.size(), own);
  Messenger(team, op, op).exchange([&](int rank) -> Messenger::Parcel {
    return {{reinterpret_cast<const char*>(&own), sizeof own},
            {reinterpret_cast<char*>(&all[rank]), sizeof own}};
  });
  return all;
}

struct Teams {
  /// There is one for each list of members, so splitting again and again takes no more memory. NCCL is
  /// connected now, while all the members are here: a `send` and its `recv` involve only two.
  const Team& of(const std::vector<int>& members, int rank, bool with_nccl) {
    if (const auto found = known.find({members, with_nccl}); found != known.end()) return found->second;
    Team team{members, rank};
    if (with_nccl) {
      const cuda::Nccl::Id id = rank == 0 ? cuda::new_nccl_id() : cuda::Nccl::Id();
      team.nccl = cuda::join_nccl(from_all(team, "the start of NCCL", id)[0], team.size(), rank);
    }
    return known.emplace(std::pair(members, with_nccl), std::move(team)).first->second;
  }

  const Team& alone() { return of({0}, 0, false); }
  const Team& everyone(bool with_nccl) {
    std::vector<int> members(job().size);
    std::iota(members.begin(), members.end(), 0);
    return of(members, job().size > 1 ? join_job() : 0, with_nccl);
  }

  std::mutex lock;
  std::map<std::pair<std::vector<int>, bool>, Team> known;
  /// By the name of the backend.
  std::map<std::string, const Team*, std::less<>> worlds;
};

Teams& teams() {
  static auto* const instance = new Teams;
  return *instance;
}

/// NCCL refuses two ranks on one GPU.
bool each_has_own_gpu(const Team& team, bool uses_gpu) {
  using Name = std::array<char, 64>;
  Name own{};
  if (uses_gpu) std::get<std::string>(device_info(Device::gpu).at("uuid")).copy(own.data(), own.size());
  const std::vector<Name> all = from_all(team, "init", own);
  const std::set<Name> distinct(all.begin(), all.end());
  return distinct.size() == all.size() && !distinct.contains(Name());
}

/// Why a backend cannot be used; empty if it can.
std::string what_is_missing(std::string_view backend) {
  try {
    if (backend == "nccl") {
      device_info(Device::gpu);
      cuda::nccl();
    } else if (backend == "mpi" || backend == "any") {
      mpi();
    } else {
      return fmt::format("init: Wootz has the backends 'mpi' and 'nccl', and no '{}'", backend);
    }
    return "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

const Team& new_world(Teams& all, std::string_view backend) {
  const Team& on_hosts = all.everyone(false);
  if (backend == "mpi") return on_hosts;
  if (backend == "any" && !each_has_own_gpu(on_hosts, default_device() == Device::gpu)) return on_hosts;
  if (backend == "nccl" && !each_has_own_gpu(on_hosts, true))
    fail<std::runtime_error>("init: NCCL needs a GPU for each rank, and some of these {} share one",
                             job().size);
  return all.everyone(true);
}

}  // namespace

int Group::rank() const { return team_->rank; }
int Group::size() const { return team_->size(); }

Group Group::split(int color, int key) const {
  struct Choice {
    int color, key, member;
  };
  const int self = team_->members[rank()];
  std::vector<Choice> choices = from_all(*team_, "split", Choice{color, key < 0 ? rank() : key, self});
  std::ranges::stable_sort(choices, {}, &Choice::key);
  std::vector<int> members;
  for (const Choice& each : choices) {
    if (each.color == color) members.push_back(each.member);
  }
  const auto place = static_cast<int>(std::ranges::find(members, self) - members.begin());
  const std::scoped_lock guard(teams().lock);
  return Group(teams().of(members, place, team_->nccl != nullptr));
}

bool is_available(std::string_view backend) { return what_is_missing(backend).empty(); }

Group init(bool strict, std::string_view backend) {
  constexpr std::string_view kNames[] = {"any", "mpi", "nccl", "ring", "jaccl"};
  if (std::ranges::count(kNames, backend) == 0)
    fail("init: the backend must be 'any', 'mpi' or 'nccl', got '{}'", backend);
  Teams& all = teams();
  const std::scoped_lock guard(all.lock);
  if (const auto found = all.worlds.find(backend); found != all.worlds.end()) return Group(*found->second);
  // A process with nobody to talk to loads no library, unless it asks for NCCL by name.
  const bool idle = job().size == 1 && backend != "nccl";
  if (idle && !strict) return Group(all.alone());
  const std::string missing = what_is_missing(backend);
  if (!missing.empty() && (strict || job().size > 1)) throw std::runtime_error(missing);
  if (idle || !missing.empty()) return Group(all.alone());
  const Team& world = new_world(all, backend);
  all.worlds.emplace(backend, &world);
  all.worlds.emplace("any", &world);
  return Group(world);
}

}  // namespace wootz::distributed
