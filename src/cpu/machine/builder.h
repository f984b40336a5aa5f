#pragma once

#include <optional>

#include "cpu/machine/setup.h"
#include "cpu/machine/sweep.h"
#include "cpu/pages.h"

namespace wootz::cpu {

/// The tiles that a sweep runs over.
struct TileShape {
  /// The kernel's axes that lines and lanes run along; -1 if there is only one line.
  int line_axis;
  int lane_axis;
  int64_t lines;
  int64_t lanes;
  /// The lines are whole and short, and are to be run end to end.
  bool packed = false;
  /// A packed line may take in the axis before its lanes too, which has this length.
  int64_t parts = 1;
};

/// Schedules a kernel's values on the accumulator machine. Say what is known and what is wanted,
/// then build: each value is computed on demand, and saved only if it is used again.
class SweepBuilder {
 public:
  SweepBuilder(const FusedKernel& kernel, const MachineSetup& setup, TileShape tile, ScratchPlan& scratch,
               bool named);

  Place place_of(const Access& access, Dtype dtype) const;
  /// The value is already at `place`.
  void provide(int value, const Place& place);
  /// Leaves the value at `place`, in scratch, for later sweeps.
  void keep(int value, const Place& place);
  void fold(int value, Reducer reducer, StepCode code, const Place& partials,
            const std::optional<Place>& positions);
  /// Stores happen in the order of these calls, after everything else.
  void store(const Store& store, bool past_cache);

  /// Prefetches come before everything else. The place's lanes must be adjacent.
  void prefetch(const Place& place);

  Sweep build() &&;

 private:
  struct Result {
    int value;
    /// Null for a store.
    StepCode fold;
    std::string_view name;
    Place place;
    std::optional<Place> positions;
    bool past_cache = false;
  };

  struct Value {
    int uses = 0;
    /// Where it can be read from, or 0.
    int port = 0;
    bool temporary = false;
    bool stored_only = true;
    std::optional<Place> given, kept;
  };

  /// Whether the machine can take a place's elements as they lie, one after the other.
  bool is_adjacent(const Place& place) const;
  int add_port(const Place& place, bool output);
  void emit(StepCode code, std::string_view name, int port = 0);
  void count_uses(int value);
  bool is_operand(int value, bool scalar_too) const;
  StepCode binary_step(const Instruction& instruction, bool left) const;
  /// Whether a value is read from memory that holds it as `dtype`.
  bool is_stored_as(int value, Dtype dtype) const;
  void load(int port, Dtype dtype);
  void into_registers(int value);
  void into_memory(int value, bool scalar_too);
  void spill(int value);
  void consume(int value);
  void compute(int value);
  void compute_binary(const Instruction& instruction);
  void compute_indexing(const Instruction& instruction);
  void compute_cast(Dtype from, Dtype to);
  void deliver(const Result& result);
  bool only_moves() const;

  const FusedKernel& kernel_;
  const MachineSetup& setup_;
  const Machine& machine_;
  TileShape tile_;
  ScratchPlan& scratch_;
  bool named_;
  std::vector<Value> values_;
  std::vector<Result> folds_, stores_;
  SmallVector<int> free_temporaries_;
  /// The value that the registers hold.
  int held_ = -1;
  Sweep sweep_;
};

}  // namespace wootz::cpu
