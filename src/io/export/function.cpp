// Exporting and importing, as users see them.

#include <fmt/ranges.h>

#include "io/export/program.h"
#include "io/export/scaling.h"
#include "io/input.h"

namespace wootz {
namespace {

using io::Form;

/// The inputs and keywords of a call, as a trace with no steps.
FunctionTrace signature_of(const ArrayList& args, const NamedArrays& kwargs) {
  FunctionTrace call;
  for (const array& each : args) call.inputs.push_back(io::form_of(each));
  for (const auto& [name, each] : kwargs) {
    call.keywords.push_back(name);
    call.inputs.push_back(io::form_of(each));
  }
  return call;
}

bool accepts(const FunctionTrace& trace, const FunctionTrace& call) {
  if (trace.keywords != call.keywords) return false;
  if (!trace.variables.empty()) return io::scales_to(trace, call.inputs);
  return std::ranges::equal(trace.inputs, call.inputs, [&](const Form& a, const Form& b) {
    return trace.any_lengths ? a.dtype == b.dtype && a.shape.size() == b.shape.size() : a == b;
  });
}

std::string spelled(const FunctionTrace& call) {
  const size_t positional = call.inputs.size() - call.keywords.size();
  std::vector<std::string> arguments;
  arguments.reserve(call.inputs.size());
  for (size_t i = 0, axis = 0; i < call.inputs.size(); ++i) {
    std::string form = io::describe(call.inputs[i]);
    if (!call.variables.empty()) {
      std::vector<std::string> lengths;
      for (const int64_t length : call.inputs[i].shape) {
        const int64_t variable = call.variables[axis++];
        lengths.push_back(variable < 0 ? std::to_string(length) : std::string(1, "nmk"[variable]));
      }
      form = fmt::format("{} ({})", call.inputs[i].dtype, fmt::join(lengths, ", "));
    }
    arguments.push_back((i < positional ? "" : call.keywords[i - positional] + "=") + form);
  }
  return fmt::format("({}){}", fmt::join(arguments, ", "), call.any_lengths ? " with any lengths" : "");
}

}  // namespace

FunctionExporter::FunctionExporter(Destination file, KeywordFunction fun, ExportOptions options)
    : file_(std::move(file)), fun_(std::move(fun)), options_(std::move(options)) {}

FunctionExporter::~FunctionExporter() {
  try {
    if (std::uncaught_exceptions() == 0 && !traces_.empty()) close();
  } catch (const std::exception& error) {
    fmt::print(stderr, "wootz: an exporter that was never closed wrote no file: {}\n", error.what());
  }
}

void FunctionExporter::operator()(const ArrayList& args, const NamedArrays& kwargs) {
  if (closed_) fail<std::runtime_error>("exporter: it is closed");
  const FunctionTrace call = signature_of(args, kwargs);
  if (std::ranges::any_of(traces_, [&](const FunctionTrace& trace) { return accepts(trace, call); }))
    fail<std::runtime_error>("exporter: it already has a trace for {}", spelled(call));
  traces_.push_back(trace_function(fun_, args, kwargs, options_.shapeless));
}

void FunctionExporter::close() {
  if (!std::exchange(closed_, true)) io::save_program(file_, {std::exchange(traces_, {}), options_.metadata});
}

void FunctionExporter::discard() {
  closed_ = true;
  traces_.clear();
}

void export_function(const Destination& file, const KeywordFunction& fun, const ArrayList& args,
                     const NamedArrays& kwargs, const ExportOptions& options) {
  io::save_program(file, {{trace_function(fun, args, kwargs, options.shapeless)}, options.metadata});
}

void export_function(const Destination& file, const ArrayFunction& fun, const ArrayList& args,
                     const ExportOptions& options) {
  export_function(
      file, [&](const ArrayList& given, const NamedArrays&) { return fun(given); }, args, {}, options);
}

struct ImportedFunction::State {
  io::Program program;
  /// One for each trace.
  std::vector<ArrayFunction> compiled;
};

ArrayList ImportedFunction::operator()(const ArrayList& args, const NamedArrays& kwargs) const {
  const FunctionTrace call = signature_of(args, kwargs);
  const std::vector<FunctionTrace>& traces = state_->program.traces;
  const auto found =
      std::ranges::find_if(traces, [&](const FunctionTrace& trace) { return accepts(trace, call); });
  if (found == traces.end()) {
    std::vector<std::string> known;
    std::ranges::transform(traces, std::back_inserter(known), spelled);
    fail(
        "imported function: expected the arguments {}, got {}. Each set of shapes needs a trace of its own, "
        "unless the function was exported as shapeless",
        fmt::join(known, " or "), spelled(call));
  }
  ArrayList inputs = args;
  for (const auto& [name, each] : kwargs) inputs.push_back(each);
  return state_->compiled[found - traces.begin()](inputs);
}

const std::string& ImportedFunction::metadata() const { return state_->program.metadata; }

ImportedFunction import_function(const Source& file, bool trust_kernels) {
  const auto state = std::make_shared<ImportedFunction::State>();
  state->program = io::load_program(file);
  for (const FunctionTrace& trace : state->program.traces) {
    if (!trust_kernels && std::ranges::count(trace.steps, "custom_kernel", &io::Step::op) > 0) {
      io::reject(*file.reader(),
                 "it holds the code of a custom kernel, which could do anything on the GPU: pass "
                 "trust_kernels=True only if you trust its author");
    }
    state->compiled.push_back(compile([&trace](const ArrayList& inputs) {
      if (trace.variables.empty()) return io::run(trace, inputs);
      return io::run(io::scaled_to(trace, signature_of(inputs, {}).inputs), inputs);
    }));
  }
  ImportedFunction function;
  function.state_ = state;
  return function;
}

}  // namespace wootz
