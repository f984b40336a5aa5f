#pragma once

// A trace has its shapes and strides written out. To take other lengths, each of its numbers is
// fitted as a polynomial in the lengths of the inputs, from traces at several of them.

#include "io/export/stored.h"

namespace wootz::io {

using Tracing = std::function<FunctionTrace(const std::vector<Form>& inputs)>;

/// Nothing if the function refuses the inputs.
std::optional<FunctionTrace> try_trace(const Tracing& trace_at, const std::vector<Form>& inputs);
/// Whether they differ at most in the forms of their values.
bool same_work(const FunctionTrace& a, const FunctionTrace& b);

/// A trace whose variables free as many axes of `inputs` as it can; nothing if that is none.
std::optional<FunctionTrace> fit_scaling(const Tracing& trace_at, const std::vector<Form>& inputs);
/// Whether `inputs` differ from those of the trace only as its variables allow.
bool scales_to(const FunctionTrace& trace, const std::vector<Form>& inputs);
/// The trace for such inputs.
FunctionTrace scaled_to(FunctionTrace trace, const std::vector<Form>& inputs);
/// Throws std::invalid_argument if the variables and formulas do not fit their trace.
void check_scaling(const FunctionTrace& trace);

}  // namespace wootz::io
