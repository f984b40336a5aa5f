#pragma once

// How primitives and kernel families become the steps of a trace, and come back.

#include <algorithm>

#include "ops/common.h"
#include "wootz/export.h"

namespace wootz::io {

using Form = FunctionTrace::Form;
using Step = FunctionTrace::Step;
using Attributes = decltype(Step::attributes);

inline Form form_of(const array& a) { return {a.dtype(), a.shape()}; }
std::string describe(const Form& form);
/// Throws std::invalid_argument if none has that name.
Dtype dtype_named(std::string_view name);

/// Moves parameters into a step's attributes, or out of them, so that one list serves both ways.
/// Reading throws std::invalid_argument for one that is missing or of another type.
class Fields {
 public:
  Fields(Attributes attributes, bool reading) : attributes(std::move(attributes)), reading_(reading) {}

  void operator()(const char* name, bool& value);
  void operator()(const char* name, int64_t& value);
  void operator()(const char* name, int& value);
  void operator()(const char* name, double& value);
  void operator()(const char* name, std::string& value);
  void operator()(const char* name, Shape& value);
  void operator()(const char* name, Axes& value);

  /// Whether an optional field is there: `present` when writing.
  bool has(const char* name, bool present) const { return reading_ ? attributes.contains(name) : present; }

  /// An enumerator, by its name among `names`.
  template <class Enum>
  void choice(const char* name, Enum& value, std::initializer_list<std::pair<Enum, std::string_view>> names) {
    using Row = std::pair<Enum, std::string_view>;
    const Row* row = std::ranges::find(names, value, &Row::first);
    std::string text(row == names.end() ? "" : row->second);
    (*this)(name, text);
    row = std::ranges::find(names, text, &Row::second);
    if (row == names.end()) fail_unknown(name, text);
    value = row->first;
  }
  [[noreturn]] static void fail_unknown(const char* name, std::string_view text);

  /// Those written so far, or those not yet read.
  Attributes attributes;

 private:
  template <class T>
  void transfer(const char* name, T& value);

  bool reading_;
};

void format_fields(Fields& fields, Quantization& format);

/// A step that is being rebuilt. It claims at least one result, and no input is empty.
struct Use {
  /// Throws std::invalid_argument unless it holds.
  static void expect(bool holds, std::string_view what) {
    if (!holds) fail("expected {}", what);
  }
  /// The first input, of `count`.
  const array& first_of(size_t count) const {
    if (inputs.size() != count) fail("expected {} inputs", count);
    return inputs[0];
  }
  /// The inputs after the first `count`, which must be there.
  ArrayList after(size_t count) const {
    if (inputs.size() < count) fail("expected at least {} inputs", count);
    return {inputs.begin() + static_cast<ptrdiff_t>(count), inputs.end()};
  }

  const ArrayList& inputs;
  /// Those of its first result.
  Dtype dtype;
  const Shape& shape;
};

/// Every primitive and kernel family needs one of these, or the library does not build. It has:
/// - `kName`, the step's op;
/// - `fields(Fields&, P&)`, which names each parameter;
/// - `rebuild(const P&, const Use&)`, which makes the results.
///
/// Names are in users' files, so they never change, and a new field is optional. A file may lie, so
/// `rebuild` calls the public op, with its checks, or else checks all that the kernels rely on.
template <class P>
struct Stored;

struct Decoder {
  std::string_view op;
  ArrayList (*decode)(Fields& fields, const Use& use);
};

template <class P>
constexpr Decoder decoder_of() {
  return {Stored<P>::kName, [](Fields& fields, const Use& use) -> ArrayList {
            P parameters{};
            Stored<P>::fields(fields, parameters);
            return {Stored<P>::rebuild(parameters, use)};
          }};
}

/// A step with its op and attributes.
template <class P>
Step encoded(P parameters) {
  Fields fields({}, false);
  Stored<P>::fields(fields, parameters);
  return {std::string(Stored<P>::kName), std::move(fields.attributes)};
}

/// The primitive must not be data or a part, and the family must not be one that `is_stored_as_data`.
Step encode(const Primitive& primitive);
Step encode(const Family& family);
bool is_stored_as_data(const Family& family);
std::span<const Decoder> primitive_decoders();
std::span<const Decoder> family_decoders();

// The ops that are no primitive.
inline constexpr std::string_view kDataOp = "data";
inline constexpr std::string_view kStopGradientOp = "stop_gradient";
inline constexpr std::string_view kCustomDerivativeOp = "custom_derivative";

/// The outputs of a trace, as lazy arrays. Throws std::invalid_argument for a step that is not valid.
ArrayList run(const FunctionTrace& trace, const ArrayList& inputs);
/// Runs it on inputs that have no values.
void validate(const FunctionTrace& trace);

}  // namespace wootz::io
