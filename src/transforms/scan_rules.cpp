// The rules of scans. Their input has three axes, and the middle one is scanned.

#include "transforms/rules.h"
#include "wootz/scan.h"

namespace wootz::transforms {
namespace {

using family::Scan;

/// `a` moved `distance` places along the scan, with zeros coming in.
array shifted(const array& a, int64_t distance, bool reverse) {
  const ArrayList parts = split(a, Shape{reverse ? distance : a.shape(1) - distance}, 1);
  const array gap = zeros({a.shape(0), distance, a.shape(2)}, a.dtype());
  return concatenate(reverse ? ArrayList{parts[1], gap} : ArrayList{gap, parts[0]}, 1);
}

/// Solves r[i] = carry[i] * r[i - 1] + terms[i] by doubling. It divides by nothing, so it is right
/// at zeros, and so are its own derivatives.
array recurrence(array carry, array terms, bool reverse) {
  for (int64_t distance = 1; distance < terms.shape(1); distance *= 2) {
    terms = terms + carry * shifted(terms, distance, reverse);
    carry = carry * shifted(carry, distance, reverse);
  }
  return terms;
}

/// An inclusive scan changes by dy[i] = carry[i] * dy[i - 1] + gain[i] * dx[i].
struct Slopes {
  array carry, gain;
};

Slopes slopes_of(const Scan& scan, const array& x) {
  const bool reverse = scan.reverse;
  if (scan.kind == Scan::Kind::Prod) return {x, cumprod(x, 1, reverse, false)};
  if (scan.kind == Scan::Kind::LogSumExp) {
    const array total = logcumsumexp(x, 1, reverse);
    const array finite = where(isneginf(total), array(0, x.dtype()), total);
    return {exp(logcumsumexp(x, 1, reverse, false) - finite), exp(x - finite)};
  }
  // Of equal extremes, the latest counts.
  const array leads = x == (scan.kind == Scan::Kind::Max ? cummax : cummin)(x, 1, reverse, true, {});
  return {astype(!leads, x.dtype()), astype(leads, x.dtype())};
}

void pull(const Backward& at) {
  const Scan& scan = at.family<Scan>();
  const array t = astype(at.cotangent(), at.inputs[0].dtype());
  const bool back = !scan.reverse;
  if (scan.kind == Scan::Kind::Sum) return at.give(0, cumsum(t, 1, back, scan.inclusive));
  const auto [carry, gain] = slopes_of(scan, at.inputs[0]);
  at.give(0, gain * recurrence(shifted(carry, 1, back), scan.inclusive ? t : shifted(t, 1, back), back));
}

MaybeArrays push(const Forward& at) {
  const Scan& scan = at.family<Scan>();
  if (scan.kind == Scan::Kind::Sum) return push_linear(at);
  const auto [carry, gain] = slopes_of(scan, at.inputs[0]);
  const array change = recurrence(carry, gain * *at.tangents[0], scan.reverse);
  return {scan.inclusive ? change : shifted(change, 1, scan.reverse)};
}

}  // namespace

const Rules kScanRules{pull, push, batch_by_folding};

}  // namespace wootz::transforms
