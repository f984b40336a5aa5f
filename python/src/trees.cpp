#include "trees.h"

#include "random_state.h"
#include "wootz/random.h"

namespace wootz::python {
namespace {

bool is_container(nb::handle tree) { return PyDict_Check(tree.ptr()) || is_list_or_tuple(tree); }

/// `random.state`, which stands for the calling thread's key.
bool is_random_state(nb::handle object) { return nb::isinstance<RandomState>(object); }

/// The gap in a skeleton.
nb::handle gap() { return nb::type<array>(); }

/// Calls `visit` on each item of a list or a tuple.
template <class Visit>
void for_each_item(nb::handle sequence, Visit visit) {
  if (PyTuple_Check(sequence.ptr())) {
    for (const nb::handle item : nb::borrow<nb::tuple>(sequence)) visit(item);
  } else {
    for (const nb::handle item : nb::borrow<nb::list>(sequence)) visit(item);
  }
}

/// A container of the kind of `tree`, with `map` of each of its items.
template <class Map>
nb::object mapped(nb::handle tree, Map map) {
  if (PyDict_Check(tree.ptr())) {
    nb::dict items;
    for (const auto [key, value] : nb::borrow<nb::dict>(tree)) items[key] = map(value);
    return items;
  }
  nb::list items;
  for_each_item(tree, [&](nb::handle item) { items.append(map(item)); });
  if (PyList_Check(tree.ptr())) return items;
  const bool named = !PyTuple_CheckExact(tree.ptr()) && nb::hasattr(tree, "_fields");
  return named ? tree.type()(*items) : nb::tuple(items);
}

void put(std::string& key, char kind, size_t number) {
  key.push_back(kind);
  key.append(reinterpret_cast<const char*>(&number), sizeof number);
}

}  // namespace

void collect(nb::handle tree, ArrayList& arrays, std::string* key, const OtherLeaf& other) {
  if (const array* leaf = as_array(tree)) {
    arrays.push_back(*leaf);
    if (key != nullptr) key->push_back('a');
  } else if (PyDict_Check(tree.ptr())) {
    const Recursion guard(" while looking for arrays");
    if (key != nullptr) put(*key, 'd', nb::len(tree));
    // A subclass, such as a module, is more than its items.
    if (key != nullptr && other && !PyDict_CheckExact(tree.ptr())) other(tree);
    for (const auto [name, value] : nb::borrow<nb::dict>(tree)) {
      // Arrays are told apart by their order, which a dict with the same keys need not keep.
      if (key != nullptr) other ? other(name) : put(*key, 'k', nb::hash(name));
      collect(value, arrays, key, other);
    }
  } else if (is_container(tree)) {
    const Recursion guard(" while looking for arrays");
    if (key != nullptr) put(*key, 's', nb::len(tree) ^ reinterpret_cast<size_t>(tree.type().ptr()) << 16);
    for_each_item(tree, [&](nb::handle item) { collect(item, arrays, key, other); });
  } else if (is_random_state(tree)) {
    arrays.push_back(random::state());
    if (key != nullptr) key->push_back('r');
  } else if (other) {
    other(tree);
  }
}

nb::object rebuild(nb::handle tree, const std::function<nb::object()>& leaf) {
  if (as_array(tree) != nullptr || tree.is(gap())) return leaf();
  if (!is_container(tree)) return is_random_state(tree) ? nb::cast(std::vector{leaf()}) : nb::borrow(tree);
  const Recursion guard(" while copying a tree");
  return mapped(tree, [&](nb::handle item) { return rebuild(item, leaf); });
}

nb::object filled(nb::handle tree, const ArrayList& arrays) {
  size_t next = 0;
  return rebuild(tree, [&] { return nb::cast(array(arrays.at(next++))); });
}

nb::object skeleton(nb::handle tree) {
  return rebuild(tree, [] { return nb::borrow(gap()); });
}

const array& Substitution::next() {
  if (used_ == arrays_.size()) throw nb::value_error("a tree gained arrays while it was being transformed");
  return arrays_[used_++];
}

void Substitution::replace_item(nb::handle container, nb::handle key, nb::handle item, bool in_place) {
  nb::object after = replaced(item, in_place);
  if (after.is(item)) return;
  changes_.push_back({nb::borrow(container), nb::borrow(key), nb::borrow(item), after});
  container[key] = after;
}

nb::object Substitution::replaced(nb::handle tree, bool in_place) {
  if (as_array(tree) != nullptr) return nb::cast(array(next()));
  if (!is_container(tree)) {
    if (is_random_state(tree)) {
      rebound_.emplace_back(nb::borrow(tree), random::state());
      random::set_state(next());
    }
    return nb::borrow(tree);
  }
  const Recursion guard(" while replacing arrays");
  if (PyDict_Check(tree.ptr()) && (in_place || !PyDict_CheckExact(tree.ptr()))) {
    for (const auto [key, value] : nb::borrow<nb::dict>(tree)) replace_item(tree, key, value, true);
  } else if (in_place && PyList_Check(tree.ptr())) {
    size_t index = 0;
    for_each_item(tree, [&](nb::handle item) { replace_item(tree, nb::int_(index++), item, true); });
  } else {
    const size_t before = used_;
    nb::object copy = mapped(tree, [&](nb::handle item) { return replaced(item, in_place); });
    if (used_ > before) return copy;
  }
  return nb::borrow(tree);
}

nb::object Substitution::argument(nb::handle tree) { return replaced(tree, false); }

void Substitution::state(nb::handle tree) {
  if (array* leaf = as_array(tree)) {
    rebound_.emplace_back(nb::borrow(tree), std::exchange(*leaf, next()));
  } else if (PyTuple_Check(tree.ptr())) {
    const Recursion guard(" while replacing arrays");
    for_each_item(tree, [&](nb::handle item) { state(item); });
  } else {
    replaced(tree, true);
  }
}

Substitution::~Substitution() {
  const nb::error_scope unwinding;
  for (size_t i = changes_.size(); i-- > 0;) {
    const auto& [container, key, before, after] = changes_[i];
    const nb::object now = nb::steal(PyObject_GetItem(container.ptr(), key.ptr()));
    if (now.is(after)) PyObject_SetItem(container.ptr(), key.ptr(), before.ptr());
    PyErr_Clear();
  }
  for (size_t i = rebound_.size(); i-- > 0;) {
    array* leaf = as_array(rebound_[i].first);
    leaf != nullptr ? void(*leaf = rebound_[i].second) : random::set_state(rebound_[i].second);
  }
}

std::shared_ptr<const nb::object> shared_with_cpp(nb::object object) {
  return {new nb::object(std::move(object)), [](const nb::object* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire locked;
            delete held;
          }};
}

}  // namespace wootz::python
