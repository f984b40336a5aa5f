#pragma once

// The accumulator machine. A program is a list of steps, each a function that gets the running
// value in eight vector registers, changes it, and jumps to the next step's function. The other
// operand of a step is in memory, at a port.
//
// Values are held in lanes of `widened(dtype)`, with bool as 0 or 1. In a narrow program every lane
// has 32 bits. In a wide one some have 64, and a 32-bit value fills only the first four registers.
// A sweep that has only values of one byte, and steps for them, keeps them in lanes of one byte.

#include <cstddef>
#include <cstdint>

#include "cpu/copy.h"
#include "kernel/elementwise.h"
#include "wootz/dtype.h"

namespace wootz::cpu {

// Eight vectors hide the latency of a divide, and are as many as a call passes in registers.
inline constexpr int kRegisters = 8;

/// A step's function. Its real type has vector parameters, which differ from target to target.
using StepCode = void (*)();

struct Step {
  StepCode code;
  /// The operand of element `at` is at `ports[port] + at * stride`.
  int32_t port = 0;
  int32_t stride = 0;
};

/// A complex64 is negated by parts, so on its lanes this op is free to mean the conjugate.
inline constexpr Op kConjugate = Op::Negative;

/// The widest lanes of a program.
enum class Lanes : uint8_t { Bytes = 1, Narrow = 4, Wide = 8 };

/// Where a binary step finds the operand that is not in the registers.
enum class Form : uint8_t { RightInMemory, LeftInMemory, RightScalar, LeftScalar, BothInRegisters };

/// The pieces of one reduction. Along a line, a row's partial result is one vector; across lines,
/// it is one lane of an array. An Arg reducer keeps positions, of 32 bits or the values' width, at a second
/// port. Lanes of a byte have only the extremes, none of them packed, and positions only along a line.
struct FoldCode {
  StepCode along;
  /// Port 0 holds the line's number.
  StepCode across;
  /// Reduces each of `rows` vectors to one value, and to one position unless those are null.
  void (*collapse)(const void* vectors, const void* position_vectors, void* values, void* positions,
                   int64_t rows);
  /// Reduces `rows` rows that lie end to end. It reads and writes as if they filled whole vectors.
  /// Null for an Arg reducer.
  void (*packed)(void* elements, int64_t length, void* values, int64_t rows);
  /// The same for rows that are the columns of a matrix, which it overwrites.
  void (*packed_columns)(void* elements, int64_t length, void* values, int64_t rows);
  /// Fills whole vectors, to cover `count` values, with the identity.
  void (*reset)(void* values, int64_t count);
};

/// The steps that move and convert values, and the loop that runs a program.
struct Machine {
  int64_t vector_bytes;
  /// Runs the program on elements `begin` to `end`. The last lanes of the last round hold garbage.
  void (*run)(const Step* program, char* const* ports, int64_t begin, int64_t end, int64_t width);
  StepCode end;
  /// Between the registers and a temporary, whatever they hold.
  StepCode save, restore;
  /// Between the registers and adjacent elements of `dtype`. A load reads a whole round, and a
  /// store writes only the real elements.
  StepCode (*load)(Dtype dtype, Lanes lanes);
  /// Loads float32 elements as float64.
  StepCode load_as_float64;
  StepCode (*store)(Dtype dtype, Lanes lanes, bool past_cache);
  /// Asks for the elements that a load would read.
  StepCode (*prefetch)(Dtype dtype, Lanes lanes);
  /// Fills the registers with one element.
  StepCode (*broadcast)(Dtype dtype, Lanes lanes);
  /// Between lane types; null if the bits stay. With `to_odd`, float64 to float32 rounds so that a
  /// second rounding is still right.
  StepCode (*convert)(Dtype from, Dtype to, bool to_odd);
  /// From values to the same bits as another dtype; null if the lanes stay.
  StepCode (*bitcast)(Dtype from, Dtype to);
  /// Rounds or wraps lanes to the values of `dtype`; null if it has them all.
  StepCode (*narrow)(Dtype dtype);
  /// Lanes of `lane` type become 1 where they are not zero, else 0, as integers of the same width.
  StepCode (*test)(Dtype lane);
  /// Picks from this step's port where lanes are not zero, else from the next entry's. Either
  /// may hold one element for all.
  StepCode (*select)(Dtype lane, bool first_is_scalar, bool second_is_scalar);
  /// Checks indices of `lane` type against the axis size that is this entry's `stride`, and multiplies
  /// them by the next entry's.
  StepCode (*locate)(Dtype lane);
  /// Replaces int32 offsets by the elements of `dtype` that lie that far from the port.
  StepCode (*pick)(Dtype dtype, Lanes lanes);
  /// Writes the element numbers of a tile, in lines `pitch` apart, and maybe up to a vector more.
  void (*count)(void* to, int64_t pitch, Dtype dtype, int64_t start, TileStrides steps, int64_t lines,
                int64_t lanes);
};

// Each of these is for the target that is chosen when it is called.
Machine machine();
/// Null if the op has no step in that form. Every binary op has one of the two InMemory forms, and
/// a unary one has the right one. Lanes of a byte have
/// only the cheap ops. Comparisons give integers of their operands' width.
StepCode op_step(Op op, Dtype lane, Form form);
StepCode math_step(Op op, Dtype lane);
FoldCode fold_code(Reducer reducer, Dtype lane, Lanes lanes);

}  // namespace wootz::cpu
