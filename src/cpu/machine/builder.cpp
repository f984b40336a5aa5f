#include "cpu/machine/builder.h"

#include "core/dtype.h"
#include "core/error.h"
#include "core/util.h"
#include "kernel/instructions.h"

namespace wootz::cpu {
namespace {

using Home = Place::Home;
using Kind = Instruction::Kind;

/// Whether an op on values of a small dtype can give one that the dtype does not have.
bool may_leave_dtype(Op op, Dtype dtype) {
  switch (op) {
    case Op::Where:
    case Op::Bitcast:
    case Op::Maximum:
    case Op::Minimum:
    case Op::Sign:
    case Op::BitwiseAnd:
    case Op::BitwiseOr:
    case Op::BitwiseXor: return false;
    case Op::Abs:
    case Op::Negative: return !is_floating(dtype);
    default: return info(op).rule != DtypeRule::Rounds;
  }
}

bool is_square(const Instruction& each) {
  return applies(each, Op::Multiply) && each.args[0] == each.args[1];
}

/// The arguments, once for each time that they are read.
std::span<const int> operands_of(const Instruction& each) {
  return {each.args.begin(), is_square(each) ? each.args.begin() + 1 : std::ranges::find(each.args, -1)};
}

}  // namespace

SweepBuilder::SweepBuilder(const FusedKernel& kernel, const MachineSetup& setup, TileShape tile,
                           ScratchPlan& scratch, bool named)
    : kernel_(kernel),
      setup_(setup),
      machine_(setup.machine),
      tile_(tile),
      scratch_(scratch),
      named_(named),
      values_(kernel.code.size()) {
  sweep_.machine_ = machine_;
  sweep_.width_ = setup.width();
  sweep_.packed_ = tile.packed;
  sweep_.parts_ = tile.parts;
  sweep_.ports_.push_back({});
}

Place SweepBuilder::place_of(const Access& access, Dtype dtype) const {
  const Strides& strides = kernel_.strides_of(access);
  return {.home = access.buffer < 0 ? Home::Counter : Home::Buffer,
          .dtype = dtype,
          .strides = {tile_.line_axis < 0 ? 0 : strides[tile_.line_axis], strides[tile_.lane_axis]},
          .access = access,
          .part_stride = tile_.parts > 1 ? strides[tile_.lane_axis - 1] : 0};
}

void SweepBuilder::provide(int value, const Place& place) { values_[value].given = place; }
void SweepBuilder::keep(int value, const Place& place) { values_[value].kept = place; }

void SweepBuilder::fold(int value, Reducer reducer, StepCode code, const Place& partials,
                        const std::optional<Place>& positions) {
  folds_.push_back({value, code, name_of(reducer), partials, positions});
}

void SweepBuilder::store(const Store& store, bool past_cache) {
  stores_.push_back({store.value,
                     nullptr,
                     "store",
                     place_of(store.access, kernel_.code[store.value].dtype),
                     {},
                     past_cache});
}

void SweepBuilder::prefetch(const Place& place) {
  // Like an output it needs no stand-in: asking for memory that is not there does no harm.
  emit(machine_.prefetch(place.dtype, setup_.lanes), "prefetch", add_port(place, true));
}

bool SweepBuilder::is_adjacent(const Place& place) const {
  return (place.strides.lane == 1 || tile_.lanes == 1) &&
         (tile_.parts == 1 || place.part_stride == tile_.lanes) &&
         (!tile_.packed || place.strides.line == tile_.parts * tile_.lanes);
}

int SweepBuilder::add_port(const Place& place, bool output) {
  const int index = static_cast<int>(sweep_.ports_.size());
  const auto item = static_cast<int64_t>(size_of(place.dtype));
  const auto [line, lane] = place.strides;
  Sweep::Port port{.place = place, .output = output, .line_bytes = line * item, .lane_bytes = lane * item};

  const bool repeated = lane == 0 && (!tile_.packed || (line == 0 && place.part_stride == 0)) &&
                        !(output && place.home == Home::Buffer);
  if (place.home == Home::Counter && repeated) {
    port.stage = scratch_.add(kCacheLine + tile_.lines * item + machine_.vector_bytes);
    port.line_bytes = line == 0 ? 0 : item;
    sweep_.staged_.push_back(index);
  } else if (place.home == Home::Counter || !(repeated || is_adjacent(place))) {
    const int64_t pitch = tile_.packed ? tile_.parts * tile_.lanes : round_up(tile_.lanes, setup_.width());
    const bool one_line = line == 0 && !tile_.packed;
    port.stage = scratch_.add(kCacheLine + ((one_line ? 1 : tile_.lines) * pitch + setup_.width()) * item);
    port.copy = tile_copy(item);
    port.line_bytes = one_line ? 0 : pitch * item;
    port.lane_bytes = item;
    sweep_.staged_.push_back(index);
  } else if (!repeated) {
    port.lane_bytes = item;
    if (place.home == Home::Buffer && !output) {
      port.stand_in = scratch_.add(setup_.width() * item);
      port.end =
          (reach_of(kernel_.shape, {kernel_.strides_of(place.access), place.access.offset}).highest + 1) *
          item;
      sweep_.bounded_.push_back(index);
    }
  }
  if (port.line_bytes != 0) sweep_.moving_.push_back(index);
  sweep_.ports_.push_back(port);
  return index;
}

void SweepBuilder::emit(StepCode code, std::string_view name, int port) {
  if (code == nullptr) return;
  const Sweep::Port& at = sweep_.ports_[port];
  sweep_.steps_.push_back({code, port, static_cast<int32_t>(at.lane_bytes)});
  if (!named_) return;
  constexpr std::string_view kHomes[] = {"buffer", "counter", "scratch", "scalar", "given"};
  const int64_t number = at.place.home == Home::Buffer    ? at.place.access.buffer
                         : at.place.home == Home::Scalars ? at.place.offset / 8
                                                          : port;
  sweep_.listing_ += port == 0
                         ? fmt::format("    {}\n", name)
                         : fmt::format("    {:12} {} {}{}\n", name, kHomes[static_cast<int>(at.place.home)],
                                       number, at.stage >= 0 ? ", staged" : "");
}

void SweepBuilder::count_uses(int value) {
  Value& state = values_[value];
  if (state.uses++ > 0) return;
  const Instruction& each = kernel_.code[value];
  if (state.given) {
    state.port = add_port(*state.given, false);
  } else if (each.kind == Kind::Scalar) {
    state.port = add_port(
        {.home = Home::Scalars, .dtype = setup_.lane_of(each.dtype), .offset = int64_t{8} * each.scalar},
        false);
  } else if (!each.is_computed()) {
    state.port = add_port(place_of(each.access, each.dtype), false);
  } else {
    for (const int arg : operands_of(each)) {
      values_[arg].stored_only = false;
      count_uses(arg);
    }
  }
}

bool SweepBuilder::is_operand(int value, bool scalar_too) const {
  const Value& state = values_[value];
  if (state.port == 0 || state.temporary) return state.temporary;
  const Sweep::Port& port = sweep_.ports_[state.port];
  const Dtype dtype = port.place.dtype;
  return port.lane_bytes == 0 ? scalar_too && setup_.lane_of(dtype) == dtype
                              : size_of(dtype) == static_cast<size_t>(setup_.lanes);
}

bool SweepBuilder::is_stored_as(int value, Dtype dtype) const {
  return values_[value].port != 0 && sweep_.ports_[values_[value].port].place.dtype == dtype;
}

void SweepBuilder::load(int port, Dtype dtype) {
  emit((sweep_.ports_[port].lane_bytes == 0 ? machine_.broadcast : machine_.load)(dtype, setup_.lanes),
       "load", port);
}

void SweepBuilder::into_registers(int value) {
  if (held_ == value) return;
  Value& state = values_[value];
  if (state.temporary) {
    emit(machine_.restore, "load", state.port);
  } else if (state.port != 0) {
    load(state.port, sweep_.ports_[state.port].place.dtype);
  } else {
    compute(value);
    if (state.kept) {
      state.port = add_port(*state.kept, true);
      emit(machine_.store(state.kept->dtype, setup_.lanes, false), "keep", state.port);
    } else if (state.uses > 1) {
      spill(value);
    }
  }
  held_ = value;
}

/// The registers must hold the value.
void SweepBuilder::spill(int value) {
  if (free_temporaries_.empty()) {
    free_temporaries_.push_back(add_port(
        {.home = Home::Scratch, .dtype = uint32, .offset = scratch_.add(kRegisters * machine_.vector_bytes)},
        true));
  }
  values_[value].port = free_temporaries_.back();
  values_[value].temporary = true;
  free_temporaries_.pop_back();
  emit(machine_.save, "save", values_[value].port);
}

void SweepBuilder::into_memory(int value, bool scalar_too) {
  if (is_operand(value, scalar_too)) return;
  into_registers(value);
  if (!is_operand(value, scalar_too)) spill(value);
}

void SweepBuilder::consume(int value) {
  if (--values_[value].uses == 0 && values_[value].temporary)
    free_temporaries_.push_back(values_[value].port);
}

/// The step that takes the left or the right operand from where it is now; null if there is none.
StepCode SweepBuilder::binary_step(const Instruction& instruction, bool left) const {
  const int value = instruction.args[left ? 0 : 1];
  if (!is_operand(value, true)) return nullptr;
  const Form form = is_operand(value, false) ? (left ? Form::LeftInMemory : Form::RightInMemory)
                                             : (left ? Form::LeftScalar : Form::RightScalar);
  return op_step(instruction.op, setup_.lane_of(kernel_.code[value].dtype), form);
}

void SweepBuilder::compute_binary(const Instruction& instruction) {
  const int a = instruction.args[0];
  const int b = instruction.args[1];
  const std::string_view name = info(instruction.op).name;
  const Dtype lane = setup_.lane_of(kernel_.code[a].dtype);
  if (is_square(instruction)) {
    into_registers(a);
    return emit(op_step(instruction.op, lane, Form::BothInRegisters), "square");
  }
  const auto ready = [&](bool left) { return binary_step(instruction, left) != nullptr; };
  if (!ready(true) && !ready(false)) {
    // One operand has to wait in memory while the other is made, unless making it yields the other.
    const bool left_first = held_ != b && op_step(instruction.op, lane, Form::LeftInMemory) != nullptr;
    into_registers(left_first ? a : b);
    if (!ready(!left_first)) into_memory(left_first ? a : b, false);
  }
  const bool left = ready(true) && (held_ == b || !ready(false));
  into_registers(left ? b : a);
  emit(binary_step(instruction, left), name, values_[left ? a : b].port);
}

void SweepBuilder::compute_cast(Dtype from, Dtype to) {
  if (to == bool_) {
    emit(machine_.test(from), "test");
    if (size_of(from) == 8) emit(machine_.convert(int64, int32, false), "convert");
    return;
  }
  if (setup_.lanes == Lanes::Bytes) return;
  emit(machine_.convert(from, is_integer(to) && size_of(to) < 4 ? int32 : widened(to), is_half(to)),
       "convert");
}

void SweepBuilder::compute_indexing(const Instruction& instruction) {
  const int index = instruction.args[0];
  into_registers(index);
  if (instruction.kind == Kind::Locate) {
    emit(machine_.locate(kernel_.code[index].dtype), "locate");
    sweep_.steps_.back().stride = instruction.axis_size;
    sweep_.steps_.push_back({machine_.end, 0, instruction.axis_stride});
  } else {
    emit(machine_.pick(instruction.dtype, setup_.lanes), "take",
         add_port({.home = Home::Buffer, .dtype = instruction.dtype, .access = instruction.access}, false));
  }
  consume(index);
}

// Recursion is bounded by the size of a kernel.
void SweepBuilder::compute(int value) {
  const Instruction& each = kernel_.code[value];
  if (each.kind != Kind::Apply) return compute_indexing(each);
  const OpInfo& op = info(each.op);
  const Dtype lane = setup_.lane_of(kernel_.code[each.args[0]].dtype);
  if (each.op == Op::Where) {
    into_memory(each.args[1], true);
    into_memory(each.args[2], true);
    into_registers(each.args[0]);
    if (size_of(each.dtype) == 8) emit(machine_.convert(int32, int64, false), "convert");
    emit(machine_.select(setup_.lane_of(each.dtype), !is_operand(each.args[1], false),
                         !is_operand(each.args[2], false)),
         "where", values_[each.args[1]].port);
    emit(machine_.end, "  else", values_[each.args[2]].port);
  } else if (op.arity == 2) {
    compute_binary(each);
    if (op.rule == DtypeRule::Compare) compute_cast(size_of(lane) == 8 ? int64 : int32, int32);
  } else if (const int port = values_[each.args[0]].port; each.op == Op::Cast && each.dtype == float64 &&
                                                          is_stored_as(each.args[0], float32) &&
                                                          sweep_.ports_[port].lane_bytes != 0) {
    emit(machine_.load_as_float64, "load", port);
  } else if (each.op == Op::Bitcast && is_stored_as(each.args[0], float16)) {
    // As a float32, a signalling NaN would change.
    load(port, uint16);
  } else {
    into_registers(each.args[0]);
    if (each.op == Op::Cast) {
      compute_cast(lane, each.dtype);
    } else if (each.op == Op::Bitcast) {
      emit(machine_.bitcast(kernel_.code[each.args[0]].dtype, each.dtype), op.name);
    } else if (each.op == Op::Real) {
      compute_cast(uint64, uint32);
    } else {
      emit(op_step(each.op, lane, Form::RightInMemory), op.name);
    }
  }
  // A store rounds or wraps by itself, except to bfloat16.
  if (setup_.lanes != Lanes::Bytes && may_leave_dtype(each.op, each.dtype) &&
      (!values_[value].stored_only || each.dtype == bfloat16)) {
    emit(machine_.narrow(each.dtype), "round");
  }
  for (const int arg : operands_of(each)) consume(arg);
}

void SweepBuilder::deliver(const Result& result) {
  const int port = add_port(result.place, true);
  Dtype dtype = result.place.dtype;
  if (result.fold == nullptr && is_half(dtype) && is_stored_as(result.value, dtype)) {
    // A plain copy keeps every bit, a NaN's payload included.
    dtype = uint16;
    load(values_[result.value].port, dtype);
    held_ = -1;
  } else {
    into_registers(result.value);
  }
  if (result.fold != nullptr) {
    emit(result.fold, result.name, port);
    if (result.positions) emit(machine_.end, "  at", add_port(*result.positions, true));
  } else {
    const bool past_cache = result.past_cache && sweep_.ports_[port].stage < 0;
    emit(machine_.store(dtype, setup_.lanes, past_cache), past_cache ? "stream" : "store", port);
    // Starting a line with a partial round would change the order of a fold.
    if (past_cache && folds_.empty()) sweep_.aligned_ = port;
  }
  consume(result.value);
}

/// Whether the sweep is one load and one store, which has no need of the machine to bypass the cache.
bool SweepBuilder::only_moves() const {
  if (stores_.size() != 1 || kernel_.code.size() != 1 || kernel_.code[0].kind != Kind::Load) return false;
  return sweep_.ports_.size() == 1 && (!stores_[0].past_cache || !is_adjacent(stores_[0].place));
}

Sweep SweepBuilder::build() && {
  if (only_moves()) {
    const Instruction& load = kernel_.code[0];
    sweep_.ports_.push_back({place_of(load.access, load.dtype)});
    sweep_.ports_.push_back({stores_[0].place});
    sweep_.move_ = tile_copy(size_of(load.dtype));
    if (named_) sweep_.listing_ = "    copy\n";
    return std::move(sweep_);
  }
  std::vector<int> kept;
  for (size_t value = 0; value < values_.size(); ++value) {
    if (values_[value].kept) kept.push_back(static_cast<int>(value));
  }
  for (const int value : kept) values_[value].stored_only = false;
  for (const int value : kept) count_uses(value);
  for (const auto* results : {&folds_, &stores_}) {
    for (const Result& result : *results) count_uses(result.value);
  }

  for (const Result& result : folds_) deliver(result);
  for (const int value : kept) {
    if (values_[value].port == 0) into_registers(value);
  }
  for (const Result& result : stores_) deliver(result);
  if (!sweep_.steps_.empty()) sweep_.steps_.push_back({machine_.end});
  return std::move(sweep_);
}

}  // namespace wootz::cpu
