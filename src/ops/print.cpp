#include <atomic>
#include <ostream>

#include "core/util.h"
#include "ops/common.h"
#include "wootz/algebra.h"
#include "wootz/eval.h"
#include "wootz/sharing.h"

namespace wootz {
namespace {

// An axis longer than twice this shows only its ends.
constexpr int64_t kEdge = 3;
constexpr std::string_view kPrefix = "array(";

std::atomic<int> precision = -1;

std::string spell_real(double x) {
  if (std::isnan(x)) return "nan";
  const int digits = precision;
  return digits < 0 ? fmt::format("{:g}", x) : fmt::format("{:.{}f}", x, digits);
}

std::string spell(const Scalar& value) {
  return std::visit(Overloaded{[](bool x) -> std::string { return x ? "True" : "False"; },
                               [](double x) { return spell_real(x); },
                               [](complex64_t z) {
                                 return spell_real(z.real()) +
                                        (spell_real(z.imag()).starts_with('-') ? "" : "+") +
                                        spell_real(z.imag()) + "j";
                               },
                               [](auto n) { return fmt::to_string(n); }},
                    value.value());
}

/// Appends the part of `a` from `axis` on, reading its shown elements in order from `next`.
void spell_axis(const array& a, int axis, const char*& next, std::string& text) {
  if (axis == a.ndim()) {
    text += spell(Scalar::read(next, a.dtype()));
    next += a.itemsize();
    return;
  }
  const std::string separator =
      axis + 1 == a.ndim() ? ", " : ",\n" + std::string(kPrefix.size() + axis + 1, ' ');
  text += '[';
  for (int64_t i = 0; i < std::min(a.shape(axis), 2 * kEdge); ++i) {
    if (i > 0) text += separator;
    if (i == kEdge && a.shape(axis) > 2 * kEdge) text += "..." + separator;
    spell_axis(a, axis + 1, next, text);
  }
  text += ']';
}

}  // namespace

std::string to_string(const array& a) {
  std::string text(kPrefix);
  if (a.size() == 0) return fmt::format("{}[], dtype={})", text, a.dtype());
  eval(a);
  const StreamOrDevice here = Device(home_device(a));
  array shown = a;
  for (int axis = 0; axis < a.ndim(); ++axis) {
    if (a.shape(axis) <= 2 * kEdge) continue;
    const std::vector<array> parts = split(shown, Shape{kEdge, -kEdge}, axis, here);
    shown = concatenate({parts[0], parts[2]}, axis, here);
  }
  std::vector<char> bytes(shown.nbytes());
  shown.copy_to(bytes.data(), a.dtype());
  const char* next = bytes.data();
  spell_axis(a, 0, next, text);
  return fmt::format("{}, dtype={})", text, a.dtype());
}

void set_print_precision(int digits) { precision = digits; }
int print_precision() { return precision; }

std::ostream& operator<<(std::ostream& out, const array& a) { return out << to_string(a); }

}  // namespace wootz
