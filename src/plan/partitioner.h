#pragma once

#include "plan/facts.h"
#include "plan/partition.h"

namespace wootz::plan {

/// A term of a group, waiting for its node.
struct Request {
  int group;
  int term;
};
using Requests = SmallVector<Request, 2>;

/// In a row kernel, a wide broadcast is computed up to this many times over rather than stored.
inline constexpr int kMaxRepeats = 3;

/// One sweep from the results back to the leaves. By the time a node is reached, every kernel that
/// wants it is known, so it can be computed inside them, stored by one of them, or given its own.
class Partitioner {
 public:
  Partitioner(const Snapshot& graph, bool fusion)
      : graph_(graph), facts_(gather_facts(graph)), fusion_(fusion), needs_(graph.size()) {
    out_.slots.resize(graph.size());
  }

  Partition run() && {
    for (int index = graph_.size(); index-- > 0;) place(index);
    return std::move(out_);
  }

 private:
  struct Rows;

  struct Needs {
    Requests requests;
    /// Where it is stored, if it is.
    int slot = -1;
    /// The least level at which it is ready for the kernels that read it in place.
    int level = 0;
    /// The user holds a view of it.
    bool viewed = false;
    /// A node that stays lazy will read it in some later evaluation.
    bool pinned = false;
  };

  Group& group(Request request) { return out_.groups[request.group]; }
  Term& term(Request request) { return group(request).terms[request.term]; }

  // In partition.cpp.

  int new_slot(int64_t bytes, int node = -1);
  /// Decides that a node is stored.
  int slot_for(int index);
  /// A new group that copies `from` to `to` in `slot`, both over `shape`. Its term is not requested.
  Request start_group(int owner, int level, Dtype dtype, const Shape& shape, const Layout& from, int slot,
                      const Layout& to);
  /// A new group that writes all of node `index` to `slot`.
  Request start_group(int owner, int level, int index, int slot, const std::optional<Layout>& to = {});
  int request(int index, int in_group, Layout layout, bool after_rows);
  void load(Request request, int slot);
  /// Follows merges, puts the earliest kernels first, and drops repeats.
  void tidy(Requests& requests);
  /// Kernels that sweep the same elements of a node at the same level become one.
  void merge_readers(Requests& requests);
  /// The level of a kernel that must run before everything that wants the node.
  int level_before(int index, const Requests& requests);
  /// Whether the first of `requests` can store the node in time for everything else that wants it.
  bool first_can_store(int index, const Requests& requests);
  /// Stores the node from `requests[0]`, or from a new kernel, and has the others load it.
  /// Returns the request that must now compute it.
  Request store(int index, const Requests& requests, bool from_first);
  void place(int index);
  /// Has the node's base stored before `level`, and returns its slot.
  int read_base(int index, int level);
  /// Whether nothing but the terms of kernels wants the node.
  bool is_only_read_by_terms(int index) const;

  // In place_maps.cpp.

  bool expands(int index) const;
  bool widens(int index) const;
  /// Whether it rounds a product's wide sums, plus a bias, that nothing else reads.
  bool rounds_product(int index) const;
  /// Whether computing just a view's elements beats computing all that it is a view of.
  bool cheaper_than_its_base(int index) const;
  /// Has the node become a view of its base's buffer.
  void give_view(int index);
  void place_part(int index, const Requests& requests);
  /// Whether the node lies transposed in memory, and a row kernel would store along rows that it reads
  /// across. No order of such a kernel suits both, so a transposing copy comes first.
  bool is_turned_for(int index, Request request);
  void place_leaf(int index, const Requests& requests);
  /// From a map's own positions to those of one of its inputs; nothing if they are the same.
  std::optional<Mapping> to_input(const Node& node, const Node& input) const;
  bool can_compute(int index, Request request);
  /// Makes the request's term the node itself. `can_compute` must have said yes.
  void compute(int index, Request at);
  /// Whether it is one light op on an array that is stored anyway and on much smaller ones, like `x - mean`.
  bool is_as_cheap_as_a_load(int index) const;
  bool recomputing_pays(int index, const Requests& requests);
  void place_map(int index, const Requests& requests);

  // In place_reductions.cpp.

  /// A map that broadcasts a reduction's result along the reduced rows is to become a row kernel.
  /// Saying so now lets the steps after the reduction count as done once a row.
  void expect_rows(int index, Request at);
  void place_reduction(int index, const Requests& requests);
  /// Tries to make the request's term the reduction itself.
  bool reduce_in(int index, Request at);
  /// A short reduction of a broadcast, inside another reduction, becomes a chain of binary ops.
  bool unroll(int index, Request at, const Rows& rows, const Layout& starts);
  /// Tries to have a scan computed by the one kernel that reads it, along that kernel's rows.
  bool fuse_scan(int index, const Requests& requests);

  // In place_gathers.cpp.

  /// Whether a fused kernel can pick the gather's elements about as fast as its own kernel would.
  bool is_fusible_gather(int index) const;
  /// Tries to have the gather computed by the kernel that reads it, or by the one that makes its indices.
  bool fuse_gather(int index, const Requests& requests);
  /// Makes the request's term the gather itself, unless the group's axes do not allow it.
  bool pick_in(int index, Request at);

  // In place_calls.cpp.

  void place_own_kernels(int index, const Requests& requests);
  /// Has the base of an update copied to the update's slot, or the base's own buffer taken over.
  void copy_base(int index, int level);
  /// Tries to have only what lies around a large update copied, as at the border of a grid.
  bool copy_around(int index, int level, const Layout& region);
  /// What may be computed from the base of an update is set aside first, or the base could not be
  /// overwritten in place. Returns its slot, or -1 if there is no need.
  int set_aside(int index, int level, int input);
  void place_update(int index, int level, int update, const Layout& region);
  /// Where a call finds an input: in place if it can, else in a copy without the broadcast axes.
  Operand operand(Call& call, size_t input);

  const Snapshot& graph_;
  const std::vector<Facts> facts_;
  const bool fusion_;
  std::vector<Needs> needs_;
  /// That of the collective that was placed last, and so runs first.
  int collective_level_ = -1;
  Partition out_;
};

}  // namespace wootz::plan
