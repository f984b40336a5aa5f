#pragma once

// Nests of lists, tuples and dicts with arrays among their leaves.

#include <functional>

#include "bindings.h"
#include "wootz/transforms.h"

namespace wootz::python {

/// What a walk does with a leaf that is not an array.
using OtherLeaf = std::function<void(nb::handle)>;

/// Appends the tree's arrays. With `key`, also appends to that the form of its containers.
void collect(nb::handle tree, ArrayList& arrays, std::string* key = nullptr, const OtherLeaf& other = {});
inline ArrayList arrays_of(nb::handle tree) {
  ArrayList arrays;
  collect(tree, arrays);
  return arrays;
}

/// A new tree with `leaf()` for each array, or for each gap of a skeleton. Dicts become plain ones.
nb::object rebuild(nb::handle tree, const std::function<nb::object()>& leaf);
/// `rebuild` with the given arrays, in order.
nb::object filled(nb::handle tree, const ArrayList& arrays);
/// The tree with a gap for each array, so that keeping it keeps no array alive.
nb::object skeleton(nb::handle tree);

/// Puts other arrays into trees, in order, and can take them out again.
class Substitution {
 public:
  explicit Substitution(const ArrayList& arrays) : arrays_(arrays) {}
  Substitution(const Substitution&) = delete;
  Substitution& operator=(const Substitution&) = delete;
  /// Undoes the changes, except where something else has been put since.
  ~Substitution();

  /// A function's argument with the next arrays. Plain containers are copied. A subclass of dict,
  /// such as a module, has behaviour and state of its own, so it is changed in place.
  nb::object argument(nb::handle tree);
  /// Changes a tree in place.
  void state(nb::handle tree);
  /// Makes the changes permanent.
  void keep() { changes_.clear(), rebound_.clear(); }

 private:
  struct Change {
    nb::object container, key, before, after;
  };

  nb::object replaced(nb::handle tree, bool in_place);
  void replace_item(nb::handle container, nb::handle key, nb::handle item, bool in_place);
  const array& next();

  const ArrayList& arrays_;
  size_t used_ = 0;
  std::vector<Change> changes_;
  /// Arrays that no container can replace, with the values that they had.
  std::vector<std::pair<nb::object, array>> rebound_;
};

/// Shares an object with C++ code, which may let go of it on any thread.
std::shared_ptr<const nb::object> shared_with_cpp(nb::object object);

/// `call` with `bound` as its first arguments, under the name and documentation of `fun`. Unlike a
/// C++ closure, the garbage collector can look into it.
template <class... Bound>
nb::object wrapper_of(nb::handle fun, nb::handle call, Bound&&... bound) {
  const nb::module_ functools = nb::module_::import_("functools");
  return functools.attr("update_wrapper")(functools.attr("partial")(call, std::forward<Bound>(bound)...), fun,
                                          "updated"_a = nb::tuple());
}

void bind_compile(nb::module_& module);
void bind_custom_functions(nb::module_& module);

}  // namespace wootz::python
