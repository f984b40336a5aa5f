#pragma once

#include <optional>
#include <string_view>

#include "wootz/ops.h"

namespace wootz {
struct Team;
}

// Communication among the processes that `mpirun` started. The ops are lazy like any other. An
// evaluation runs those that it needs in the order in which the program made them, and each of them
// once. Every rank must evaluate the same ones. Without a group, an op uses the one that `init()` gives.
namespace wootz::distributed {

/// Some processes, numbered from 0. Copies are cheap.
class Group {
 public:
  /// For the library's own use.
  explicit Group(const Team& team) : team_(&team) {}
  const Team& team() const { return *team_; }

  int rank() const;
  int size() const;
  /// The members that give the same `color`, in the order of their keys. A negative key stands for the
  /// rank. Every member must call it, and it waits for them.
  Group split(int color, int key = -1) const;

 private:
  const Team* team_;
};

/// Whether the library for "mpi" or "nccl", or for "any" of them, is installed and usable.
bool is_available(std::string_view backend = "any");

/// The group of all the processes. The first call waits for them.
///
/// With "mpi", all arrays travel through the host. With "nccl", those of ops on the GPU go by NCCL. "any"
/// repeats an earlier choice, or else takes NCCL if each rank has a GPU of its own as its default device.
///
/// A missing library throws std::runtime_error if there are other processes or with `strict`.
Group init(bool strict = false, std::string_view backend = "any");

using Among = const std::optional<Group>&;

/// The sum of the members' arrays, in their dtype, with the same bits on each. Half types are added in
/// float32. Its gradient takes the result to be one value that all members share, and so do the next three.
array all_sum(const array& x, Among group = {}, Where s = {});
array all_min(const array& x, Among group = {}, Where s = {});
array all_max(const array& x, Among group = {}, Where s = {});
/// The members' arrays, joined along the first axis.
array all_gather(const array& x, Among group = {}, Where s = {});
/// This rank's share of the first axis of `all_sum(x)`.
array sum_scatter(const array& x, Among group = {}, Where s = {});

/// The values of `x`. Evaluating them sends `x` to rank `dst`.
array send(const array& x, int dst, Among group = {}, Where s = {});
/// The next array that rank `src` sends here.
array recv(Shape shape, Dtype dtype, int src, Among group = {}, Where s = {});
array recv_like(const array& x, int src, Among group = {}, Where s = {});

}  // namespace wootz::distributed
