#pragma once

#include <cstdint>
#include <string_view>

namespace wootz {

/// Operands and result share one dtype, except as noted. Only Where, Real, Imag and Complex ever
/// see complex64, and only comparisons, Where, Cast and the binary bitwise ops see bool.
enum class Op : uint8_t {
#define WOOTZ_OP(Name, name, arity, rule, cost, summary) Name,
#include "wootz/elementwise.def"
  Cast,      // any real dtype to any other
  Where,     // bool, T, T to T
  Real,      // complex64 to float32
  Imag,      // complex64 to float32
  Complex,   // float32, float32 to complex64
  Threefry,  // uint64 key and counter to uint64; the first word of each pair is the low half
  Bitcast,   // a float to the unsigned integer of its width, and back, but not to float16
};

enum class DtypeRule : uint8_t { Same, Float, Compare, Bits, Rounds, Special };

struct OpInfo {
  std::string_view name;
  int arity;
  DtypeRule rule;
  int cost;
};

inline constexpr OpInfo kOps[] = {
#define WOOTZ_OP(Name, name, arity, rule, cost, summary) {#name, arity, DtypeRule::rule, cost},
#include "wootz/elementwise.def"
    {"astype", 1, DtypeRule::Special, 1},  {"where", 3, DtypeRule::Special, 1},
    {"real", 1, DtypeRule::Special, 1},    {"imag", 1, DtypeRule::Special, 1},
    {"complex", 2, DtypeRule::Special, 1}, {"threefry", 2, DtypeRule::Special, 80},
    {"view", 1, DtypeRule::Special, 1},
};

constexpr const OpInfo& info(Op op) { return kOps[static_cast<int>(op)]; }

/// Reducers take the real dtypes of 32 and 64 bits. The Arg ones give an unsigned position.
enum class Reducer : uint8_t { Sum, Prod, Min, Max, ArgMin, ArgMax };

constexpr bool finds_position(Reducer reducer) { return reducer >= Reducer::ArgMin; }

constexpr std::string_view name_of(Reducer reducer) {
  constexpr std::string_view kNames[] = {"sum", "prod", "min", "max", "argmin", "argmax"};
  return kNames[static_cast<int>(reducer)];
}

}  // namespace wootz
