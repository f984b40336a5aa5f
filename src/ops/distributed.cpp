#include "wootz/distributed.h"

#include "core/messenger.h"
#include "core/util.h"
#include "kernel/families.h"
#include "ops/call.h"
#include "ops/collective.h"

namespace wootz {

using family::Collective;
using enum Collective::Kind;

namespace {

bool goes_by_nccl(const Team& team, Where s) {
  return team.nccl != nullptr && to_stream(s).device == Device::gpu;
}

const Team& team_of(distributed::Among group) { return (group ? *group : distributed::init()).team(); }

/// Whether a collective would only copy. A lone rank that asked for NCCL gets it all the same.
bool is_alone(const Team& team, Where s) { return team.size() == 1 && !goes_by_nccl(team, s); }

/// Each rank finds the extremes of one share with the ordinary reduction, which knows about NaN and has
/// derivatives. Neither library's own does.
array extreme(decltype(&max) reduce, const array& x, const Team& team, Where s) {
  if (is_alone(team, s) || x.size() == 0) return x;
  const int64_t share = ceil_div(x.size(), team.size()), padded = share * team.size();
  const array whole = concatenate({reshape(x, {-1}, s), zeros({padded - x.size()}, x.dtype(), s)}, 0, s);
  const array rivals = ops::communicate({Deal, &team}, whole, {team.size(), share}, s);
  const array best = ops::communicate({Gather, &team}, reduce(rivals, Axes{0}, false, s), {padded}, s);
  return reshape(slice(best, {0}, {x.size()}, {}, s), x.shape(), s);
}

Collective message(Collective::Kind kind, int peer, distributed::Among group) {
  const Collective made{kind, &team_of(group), peer};
  if (peer < 0 || peer >= made.team->size() || peer == made.team->rank) {
    fail("{}: expected the rank of another member of the group, got {} at rank {} of {}", made.name(), peer,
         made.team->rank, made.team->size());
  }
  return made;
}

}  // namespace

array ops::communicate(const Collective& collective, const array& x, Shape shape, Where s) {
  const bool by_nccl = goes_by_nccl(*collective.team, s);
  const Stream stream =
      by_nccl || to_stream(s).device == Device::cpu ? to_stream(s) : default_stream(Device::cpu);
  // NCCL would round half types at each step, and lacks some small integers.
  const bool widens = by_nccl && (collective.kind == Sum || collective.kind == Scatter);
  const array given = astype(x, widens ? widened(x.dtype()) : x.dtype(), s);
  const array result = call(collective.name(), std::make_shared<Family>(Family{collective}), {given},
                            given.dtype(), std::move(shape), stream);
  return astype(result, x.dtype(), s);
}

namespace distributed {

array all_sum(const array& x, Among group, Where s) {
  const Team& team = team_of(group);
  return is_alone(team, s) ? x : ops::communicate({Sum, &team}, x, x.shape(), s);
}

array all_min(const array& x, Among group, Where s) { return extreme(min, x, team_of(group), s); }
array all_max(const array& x, Among group, Where s) { return extreme(max, x, team_of(group), s); }

array all_gather(const array& x, Among group, Where s) {
  const Team& team = team_of(group);
  if (is_alone(team, s)) return x;
  Shape shape = x.ndim() == 0 && team.size() > 1 ? Shape{1} : x.shape();
  if (!shape.empty()) shape[0] = checked_element_count("all_gather", {shape[0], team.size()});
  return ops::communicate({Gather, &team}, x, shape, s);
}

array sum_scatter(const array& x, Among group, Where s) {
  const Team& team = team_of(group);
  if (team.size() > 1 && (x.ndim() == 0 || x.shape(0) % team.size() != 0))
    fail("sum_scatter: expected a first axis that {} ranks can share, got shape {}", team.size(),
         to_string(x.shape()));
  if (is_alone(team, s)) return x;
  Shape shape = x.shape();
  if (!shape.empty()) shape[0] /= team.size();
  return ops::communicate({Scatter, &team}, x, shape, s);
}

array send(const array& x, int dst, Among group, Where s) {
  return ops::communicate(message(Send, dst, group), x, x.shape(), s);
}

array recv(Shape shape, Dtype dtype, int src, Among group, Where s) {
  const Collective collective = message(Receive, src, group);
  const array nothing =
      goes_by_nccl(*collective.team, s) ? zeros({}, dtype, s) : zeros({}, dtype, Device(Device::cpu));
  return ops::communicate(collective, nothing, std::move(shape), s);
}

array recv_like(const array& x, int src, Among group, Where s) {
  return recv(x.shape(), x.dtype(), src, group, s);
}

}  // namespace distributed
}  // namespace wootz
