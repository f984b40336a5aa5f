#pragma once

#include "core/messenger.h"
#include "io/export/stored.h"
#include "ops/collective.h"
#include "wootz/distributed.h"

namespace wootz::io {

/// A file cannot name other processes, so it holds only collectives among all of a job's ranks. It is for one
/// rank, whose number a gradient or a shard may have built in.
template <>
struct Stored<family::Collective> {
  using enum family::Collective::Kind;
  static constexpr std::string_view kName = "collective";

  static void fields(Fields& fields, family::Collective& how) {
    const Team& world = distributed::init().team();
    if (how.team != nullptr && how.team->members != world.members)
      fail("export_function: {} must be among all the ranks, not in a group that was split", how.name());
    how.team = &world;
    fields.choice("kind", how.kind,
                  {{Sum, "all_sum"},
                   {Scatter, "sum_scatter"},
                   {Gather, "all_gather"},
                   {Deal, "all_to_all"},
                   {Send, "send"},
                   {Receive, "recv"}});
    fields("peer", how.peer);
    fields("order", how.order);
    int rank = world.rank, size = world.size();
    fields("rank", rank);
    fields("ranks", size);
    if (rank != world.rank || size != world.size())
      fail("it was exported at rank {} of {}, and this is rank {} of {}", rank, size, world.rank,
           world.size());
  }

  static array rebuild(const family::Collective& how, const Use& use) {
    const array& x = use.first_of(1);
    const int64_t size = how.team->size(), count = element_count(use.shape);
    const int64_t whole = how.kind == Scatter ? count * size : how.kind == Gather ? count / size : count;
    Use::expect((how.kind == Receive || x.size() == whole) &&
                    ((how.kind != Gather && how.kind != Deal) || count % size == 0),
                "an input and a result whose sizes fit the ranks");
    Use::expect(!how.is_message() || (how.peer >= 0 && how.peer < size && how.peer != how.team->rank),
                "another rank");
    Use::expect(how.kind != Send || x.shape() == use.shape, "a result with the shape of the input");
    Use::expect(how.order >= 0 && how.order < INT16_MAX, "a small order");
    return ops::communicate(how, x, use.shape, {});
  }
};

}  // namespace wootz::io
