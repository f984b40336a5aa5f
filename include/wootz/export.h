#pragma once

#include "wootz/io.h"
#include "wootz/transforms.h"

// Functions in files. docs/files.md describes the format.
namespace wootz {

using KeywordFunction = std::function<ArrayList(const ArrayList& args, const NamedArrays& kwargs)>;

/// What a function does with arguments of one signature, as plain data. Its values are numbered:
/// the inputs, and then the results of each step.
struct FunctionTrace {
  struct Form {
    Dtype dtype;
    Shape shape;
    friend bool operator==(const Form&, const Form&) = default;
  };
  using Attribute = std::variant<bool, int64_t, std::string, Shape>;
  struct Step {
    std::string op;
    std::map<std::string, Attribute> attributes;
    std::vector<int64_t> inputs;
    std::vector<Form> results;
    /// The result of the op "data".
    std::optional<array> data;
  };

  std::vector<Form> inputs;
  /// The names of the last inputs, in rising order.
  std::vector<std::string> keywords;
  /// The inputs may have any lengths, though no other ranks.
  bool any_lengths = false;
  std::vector<Step> steps;
  std::vector<int64_t> outputs;
  /// If some lengths may change: for each axis of each input in turn, which variable it is, or -1.
  Shape variables;
  /// How the trace's numbers then follow, as docs/files.md describes.
  std::vector<Shape> formulas;
};

/// With `shapeless`, the trace takes other lengths too, as far as calling `fun` with some shows how.
FunctionTrace trace_function(const KeywordFunction& fun, const ArrayList& args,
                             const NamedArrays& kwargs = {}, bool shapeless = false);

struct ExportOptions {
  bool shapeless = false;
  /// Any UTF-8 text, which `ImportedFunction::metadata` gives back.
  std::string metadata;
};

/// Puts traces of one function in one file, where they share the arrays that it captures.
class FunctionExporter {
 public:
  FunctionExporter(Destination file, KeywordFunction fun, ExportOptions options = {});
  /// Closes it, unless an exception is under way. Only `close` can report a failure.
  ~FunctionExporter();
  FunctionExporter(const FunctionExporter&) = delete;
  FunctionExporter& operator=(const FunctionExporter&) = delete;

  /// Adds the trace for arguments like these.
  void operator()(const ArrayList& args, const NamedArrays& kwargs = {});
  /// Writes the file, the first time.
  void close();
  /// Closes it and writes nothing.
  void discard();

 private:
  Destination file_;
  KeywordFunction fun_;
  ExportOptions options_;
  std::vector<FunctionTrace> traces_;
  bool closed_ = false;
};

void export_function(const Destination& file, const ArrayFunction& fun, const ArrayList& args,
                     const ExportOptions& options = {});
void export_function(const Destination& file, const KeywordFunction& fun, const ArrayList& args,
                     const NamedArrays& kwargs, const ExportOptions& options = {});

/// A function from a file. It runs on the default device of its caller. Copies are cheap.
class ImportedFunction {
 public:
  /// Runs the trace whose signature the arguments have.
  ArrayList operator()(const ArrayList& args, const NamedArrays& kwargs = {}) const;
  const std::string& metadata() const;

 private:
  friend ImportedFunction import_function(const Source& file, bool trust_kernels);
  struct State;
  std::shared_ptr<const State> state_;
};

/// Checks every step, and throws FileError for one that no op would make. A custom kernel is code that
/// cannot be checked, so a file that has one opens only with `trust_kernels`.
ImportedFunction import_function(const Source& file, bool trust_kernels = false);

/// The work that is still to do for `outputs` and `named`, in Graphviz's language.
std::string to_dot(const ArrayList& outputs, const NamedArrays& named = {});
void export_to_dot(const Destination& file, const ArrayList& outputs, const NamedArrays& named = {});

}  // namespace wootz
