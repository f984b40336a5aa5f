#include <cmath>
#include <numbers>

#include "ops/families.h"
#include "runtime/runtime.h"
#include "runtime/trace.h"
#include "wootz/norms.h"

namespace wootz {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

void check_rope(const array& a, int64_t dims, std::optional<double> base, const array& offset,
                const std::optional<array>& freqs) {
  if (a.ndim() < 3) fail("rope: expected at least 3 axes, got shape {}", to_string(a.shape()));
  if (!is_floating(a.dtype())) fail("rope: expected a real floating-point dtype, got {}", a.dtype());
  if (dims <= 0 || dims % 2 != 0 || dims > a.shape(-1))
    fail("rope: expected even dims from 2 to the {} features, got {}", a.shape(-1), dims);
  if (base.has_value() == freqs.has_value())
    fail("rope: expected either base or freqs, got {}", base ? "both" : "neither");
  if (freqs && freqs->shape() != Shape{dims / 2})
    fail("rope: expected freqs of shape ({},), got {}", dims / 2, to_string(freqs->shape()));
  if (!is_integer(offset.dtype()) || offset.ndim() > 1 ||
      (offset.size() != 1 && offset.size() != a.shape(0))) {
    fail("rope: expected one integer offset, or one for each of {} batches, got {} of shape {}", a.shape(0),
         offset.dtype(), to_string(offset.shape()));
  }
}

/// What a rotation's table depends on. Arrays are told apart by their nodes, and constants by value.
struct Rotation {
  bool operator==(const Rotation& other) const {
    const auto facts = [](const Rotation& r) {
      const auto* constant = r.offset.node()->as<primitive::Constant>();
      return std::tuple(r.half, r.length, r.rank, r.traditional, r.base, r.scale, r.dtype, r.stream,
                        r.offset.dtype(), r.offset.size(), constant != nullptr ? constant->bits : 0,
                        constant != nullptr ? nullptr : r.offset.node(), r.freqs ? r.freqs->node() : nullptr);
    };
    return facts(*this) == facts(other);
  }

  int64_t half, length;
  int rank;
  bool traditional;
  std::optional<double> base;
  double scale;
  array offset;
  std::optional<array> freqs;
  Dtype dtype;
  Stream stream;
};

/// What each feature, and the other side of its pair, is multiplied by.
struct Table {
  array own, other;
};

Table make_table(const Rotation& r) {
  const runtime::StreamOverride here(r.stream);
  const auto count = [](int64_t n) { return astype(ops::iota(n, {}), float64); };
  const array rates =
      r.freqs ? r.scale / kTurn / astype(*r.freqs, float64)
              : r.scale / kTurn * exp(count(r.half) * (-std::log(*r.base) / static_cast<double>(r.half)));
  Shape for_batches(r.rank + 1, 1);
  for_batches[0] = r.offset.size();
  const array positions = reshape(r.offset, for_batches) + reshape(count(r.length), {-1, 1, 1});
  // Whole turns are dropped in float64, or far positions would lose most of their digits.
  const array turns = positions * expand_dims(rates, {r.traditional ? -1 : -2});
  const array angles = astype((turns - rint(turns)) * kTurn, r.dtype);
  return {cos(angles),
          sin(angles) * reshape(arange(-1, 2, 2, r.dtype), r.traditional ? Shape{2} : Shape{2, 1})};
}

/// Every layer of a model asks for the same table, or for one of a few. They share it until the next
/// evaluation, after which shared memory that it was made from may have changed.
Table table_for(const Rotation& rotation) {
  constexpr size_t kKept = 4;
  thread_local std::vector<std::pair<Rotation, Table>> recent;
  thread_local uint64_t made_at = 0;
  if (runtime::Trace::active()) return make_table(rotation);
  if (const uint64_t now = runtime::evaluation_count(); std::exchange(made_at, now) != now) recent.clear();
  for (const auto& [known, table] : recent) {
    if (known == rotation) return table;
  }
  if (recent.size() == kKept) recent.erase(recent.begin());
  return recent.emplace_back(rotation, make_table(rotation)).second;
}

}  // namespace

array fast::rope(const array& a, int64_t dims, bool traditional, std::optional<double> base, double scale,
                 const array& offset, const std::optional<array>& freqs, Where s) {
  check_rope(a, dims, base, offset, freqs);
  const Dtype wide = widened(a.dtype());
  const int64_t half = dims / 2;
  const Table table =
      table_for({half, a.shape(-2), a.ndim(), traditional, base, scale, offset, freqs, wide, to_stream(s)});

  // The features become two axes: the pairs, and the two sides of each.
  const array head = ops::slice_axis(a, a.ndim() - 1, 0, dims, s);
  Shape paired = head.shape();
  paired.back() = half;
  paired.insert_at(a.ndim() - (traditional ? 0 : 1), 2);
  const array x = reshape(head, paired, s);
  const array turned =
      add(multiply(x, table.own, s), multiply(flip(x, Axes{traditional ? -1 : -2}, s), table.other, s), s);
  const array rotated = reshape(astype(turned, a.dtype(), s), head.shape(), s);
  return dims == a.shape(-1)
             ? rotated
             : concatenate({rotated, ops::slice_axis(a, a.ndim() - 1, dims, a.shape(-1), s)}, -1, s);
}

}  // namespace wootz
