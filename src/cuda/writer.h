#pragma once

#include <fmt/format.h>

#include <functional>
#include <string>

#include "cuda/recipe.h"

namespace wootz::cuda {

/// Writes the body of a generated kernel, and adds the fields that its lines refer to.
class Writer {
 public:
  explicit Writer(bool wide) : fields(wide) {}

  /// One line. A brace at its end opens a level of indentation, and one at its start closes it.
  template <class... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    put(fmt::format(text, std::forward<Args>(args)...));
  }
  /// Opens a loop of `count` rounds, which will be unrolled, over the int `name`.
  void unrolled(std::string_view name, int count);

  /// A field that holds `value`; asking again for the same name gives the same field.
  std::string index(const std::string& name, int64_t value);
  /// Declares the index along each of `shape`'s axes, `first` to before `last`, of the row-major
  /// `position` among them. Axis 3's is named `i3`.
  void unravel(std::string_view position, const Shape& shape, size_t first, size_t last);
  /// The sum of those indices times their strides, for the stride vector that is called `name`.
  /// Only whether a stride is 0, or a last stride 1, is written into the source.
  std::string offset(std::string_view name, const Strides& strides, size_t first, size_t last);

  Fields fields;
  std::string text;

 private:
  void put(std::string_view line);
  bool is_new(const std::string& name);

  int depth_ = 1;
  std::vector<std::string> named_;
};

inline std::string strides_name(size_t strides) { return fmt::format("stride{}", strides); }

/// Names a value of a fused kernel where it is used.
using ValueName = std::function<std::string(int value)>;

/// The expression of a computed instruction. Where `real` is false its arguments may be garbage.
std::string applied(const FusedKernel& kernel, int value, const ValueName& name_of,
                    std::string_view real = "true");

/// Adds the fields that a fused kernel's loads, counters, scalars and stores need. Instruction 3's
/// is `in3`, and store 1's is `out1`.
void declare_operands(const FusedKernel& kernel, Fields& fields);

/// Declares the operands, and opens the kernel's `run`.
void open_run(const FusedKernel& kernel, Writer& out);

/// Writes what a thread does with runs of adjacent elements along a fused kernel's last axis.
struct Runs {
  const FusedKernel& kernel;
  Writer& out;
  int vector;
  /// A run may end early.
  bool ragged;

  /// The array that holds a value for each element of each of `packs` runs.
  void declare(int value, int packs) const;
  /// These expect `left`, the number of elements from the start of run `k` to the end of the
  /// row, and `at0`, `at1`, ..., its offset under each stride vector.
  void load(int value) const;
  void store(size_t store, const ValueName& name_of) const;
  static std::string element(int value) { return fmt::format("v{}[k].of[j]", value); }
};

}  // namespace wootz::cuda
