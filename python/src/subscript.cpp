// NumPy's subscripts: integers, slices, None, the ellipsis, and arrays of integers or bools.

#include "subscript.h"

#include "bindings.h"
#include "refuse.h"

namespace wootz::python {
namespace {

/// One of the things between a subscript's commas.
struct Item {
  explicit Item(nb::handle object) : object(object) {
    if (object.is_none() || object.is(nb::ellipsis()) || PySlice_Check(object.ptr())) return;
    is_integer = PyIndex_Check(object.ptr()) != 0 && !PyBool_Check(object.ptr()) &&
                 (PyLong_Check(object.ptr()) || as_scalar(object) || !is_array_like(object));
    if (is_integer) return;
    if (is_array_like(object)) given = to_array(object);
    if (!given || (is_inexact(given->dtype()) && given->size() > 0)) {
      refuse<nb::index_error>(
          "expected integers, slices, None, an ellipsis or arrays of integers or bools in a subscript, got "
          "{}",
          given ? std::string(to_string(given->dtype())) : type_name_of(object));
    }
    if (is_inexact(given->dtype())) given = astype(*given, int32);
  }

  bool is_mask() const { return given && given->dtype() == bool_; }
  /// How many axes it names.
  int rank() const {
    return is_mask() ? given->ndim() : object.is_none() || object.is(nb::ellipsis()) ? 0 : 1;
  }

  nb::handle object;
  bool is_integer = false;
  std::optional<array> given;
};

std::vector<Item> items_of(nb::handle key) {
  if (!PyTuple_Check(key.ptr())) return {Item(key)};
  std::vector<Item> items;
  items.reserve(nb::len(key));
  for (const nb::handle each : nb::borrow<nb::tuple>(key)) items.emplace_back(each);
  return items;
}

/// A subscript as one slice of every axis, then a reshape, then a gather.
class Subscript {
 public:
  Subscript(const array& a, const std::vector<Item>& items) : source_(a.shape()) {
    int64_t named = 0;
    int ellipses = 0;
    for (const Item& item : items) {
      ellipses += item.object.is(nb::ellipsis()) ? 1 : 0;
      named += item.rank();
    }
    if (ellipses > 1) refuse<nb::index_error>("a subscript may have only one ellipsis");
    if (named > a.ndim())
      refuse<nb::index_error>("too many indices: got {} for an array of shape {}", named, to_string(source_));
    for (const Item& item : items) {
      if (item.object.is(nb::ellipsis())) {
        end_run();
        for (int64_t i = named; i < a.ndim(); ++i) keep_whole();
      } else {
        read(item);
      }
    }
    while (start_.size() < source_.size()) keep_whole();
  }

  array view_of(const array& a) const { return reshape(slice(a, start_, stop_, step_), reshaped_); }
  array with_view(const array& a, const array& view) const {
    return slice_update(a, reshape(view, sliced_), start_, stop_, step_);
  }
  /// As in NumPy, where the integers and arrays stand if they stand together, and else in front.
  int position() const { return runs_ > 1 ? 0 : first_run_; }

  /// Into the view.
  std::vector<array> indices;
  Axes axes;

  /// Scatters `values`, which have the shape of the picks, into `a`.
  array scatter_into(const array& a, const array& values, Update update) const {
    if (values.size() == 0) return a;
    if (sliced_ == source_ && std::ranges::all_of(step_, [](int64_t by) { return by > 0; }))
      return reshape(scatter(view_of(a), indices, values, axes, update, position()), source_);

    // Going through the view would cost the size of that, so every axis gets an index instead.
    const int picked = values.ndim() - static_cast<int>(reshaped_.size() - axes.size());
    std::vector<array> all;
    Axes last_axis(source_.size(), -1);
    for (const int64_t from : start_) all.emplace_back(from);
    for (int axis = 0, others = 0; axis < static_cast<int>(reshaped_.size()); ++axis) {
      const auto given = std::ranges::find(axes, axis) - axes.begin();
      const bool is_picked = given < static_cast<ptrdiff_t>(axes.size());
      const int last = is_picked ? position() + picked - 1 : others + (others < position() ? 0 : picked);
      others += is_picked ? 0 : 1;
      if (const int origin = origins_[axis]; origin >= 0) {
        all[origin] = is_picked ? indices[given]
                                : add(all[origin], multiply(arange(sliced_[origin]), array(step_[origin])));
        last_axis[origin] = last;
      }
    }
    // Whole axes at the end need none, and are then moved in runs.
    int rank = values.ndim();
    for (size_t axis = source_.size() - 1;
         all.size() > 1 && last_axis[axis] == rank - 1 && rank > position() + picked &&
         sliced_[axis] == source_[axis] && step_[axis] > 0;
         --axis, --rank) {
      all.pop_back();
    }
    Axes indexed;
    for (size_t axis = 0; axis < all.size(); ++axis) {
      Shape shape = all[axis].shape();
      shape.resize(shape.size() + rank - 1 - last_axis[axis], 1);
      all[axis] =
          broadcast_to(reshape(all[axis], shape), {values.shape().begin(), values.shape().begin() + rank});
      indexed.push_back(static_cast<int>(axis));
    }
    return scatter(a, all, values, indexed, update);
  }

 private:
  int64_t length() const { return source_[start_.size()]; }

  void cut(int64_t from, int64_t to, int64_t by, int64_t count) {
    start_.push_back(from);
    stop_.push_back(to);
    step_.push_back(by);
    sliced_.push_back(count);
  }
  void keep(int64_t from, int64_t to, int64_t by, int64_t count) {
    origins_.push_back(static_cast<int>(start_.size()));
    cut(from, to, by, count);
    reshaped_.push_back(count);
  }
  void keep_whole() { keep(0, length(), 1, length()); }
  void add_axis() {
    origins_.push_back(-1);
    reshaped_.push_back(1);
  }
  void end_run() { in_run_ = false; }
  void extend_run() {
    if (!std::exchange(in_run_, true) && runs_++ == 0) first_run_ = static_cast<int>(reshaped_.size());
  }

  void read(const Item& item) {
    item.is_integer || item.given ? extend_run() : end_run();
    if (item.is_integer) {
      read_integer(item.object);
    } else if (item.is_mask()) {
      read_mask(*item.given);
    } else if (item.given) {
      pick(*item.given);
      keep_whole();
    } else if (item.object.is_none()) {
      add_axis();
    } else {
      read_slice(item.object);
    }
  }

  void pick(array positions) {
    indices.push_back(std::move(positions));
    axes.push_back(static_cast<int>(reshaped_.size()));
  }

  void read_integer(nb::handle item) {
    const int64_t index = PyNumber_AsSsize_t(item.ptr(), nullptr);
    if (index == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
    if (index < -length() || index >= length())
      refuse<nb::index_error>("index {} is out of range for axis {} of size {}", nb::str(item).c_str(),
                              start_.size(), length());
    const int64_t from = index < 0 ? index + length() : index;
    cut(from, from + 1, 1, 1);
  }

  /// A 0-d mask adds an axis, and picks its one element or none.
  void read_mask(const array& mask) {
    const Shape covered(source_.begin() + start_.size(), source_.begin() + start_.size() + mask.ndim());
    if (mask.shape() != covered) {
      refuse<nb::index_error>("expected a mask of shape {} from axis {} of shape {}, got {}",
                              to_string(covered), start_.size(), to_string(source_), to_string(mask.shape()));
    }
    const auto find = [](const array& kept) { return nonzero(kept.ndim() == 0 ? flatten(kept) : kept); };
    for (array& positions : without_gil(mask, find)) {
      pick(std::move(positions));
      mask.ndim() == 0 ? add_axis() : keep_whole();
    }
  }

  void read_slice(nb::handle item) {
    Py_ssize_t from = 0;
    Py_ssize_t to = 0;
    Py_ssize_t by = 0;
    if (PySlice_Unpack(item.ptr(), &from, &to, &by) != 0) throw nb::python_error();
    const int64_t count = PySlice_AdjustIndices(length(), &from, &to, by);
    // Python's -1 here is "before the first", which a negative bound would wrap around.
    count == 0 ? keep(0, 0, 1, 0) : keep(from, to < 0 ? -length() - 1 : to, by, count);
  }

  Shape source_;
  Shape start_, stop_, step_;
  /// Of the slice as it is, and once integers have dropped their axes and None has added its own.
  Shape sliced_, reshaped_;
  /// For each axis of the view, the source's; -1 if it was added.
  Axes origins_;
  bool in_run_ = false;
  int runs_ = 0;
  int first_run_ = 0;
};

/// As in NumPy, a value may have more axes than its place if the extra ones have length 1.
array fitted(array value, const Shape& shape) {
  while (value.shape().size() > shape.size() && value.shape(0) == 1) value = squeeze(value, Axes{0});
  return broadcast_to(value, shape);
}

}  // namespace

array get_item(const array& a, nb::handle key) {
  const array source = a;  // NOLINT(performance-unnecessary-copy-initialization): a mask lets go of the GIL
  const Subscript subscript(source, items_of(key));
  const array view = subscript.view_of(source);
  return subscript.indices.empty() ? view
                                   : gather(view, subscript.indices, subscript.axes, subscript.position());
}

array updated_item(const array& a, nb::handle key, nb::handle value, Update update) {
  const array base = a;  // NOLINT(performance-unnecessary-copy-initialization): a mask lets go of the GIL
  const array values = to_array(value, base.dtype());
  const std::vector<Item> items = items_of(key);
  // This needs no count of the mask, so it stays lazy.
  if (update == Update::Assign && items.size() == 1 && items[0].is_mask())
    return masked_assign(base, *items[0].given, values);
  const Subscript subscript(base, items);
  const array view = subscript.view_of(base);
  if (subscript.indices.empty())
    return subscript.with_view(base, updated(view, fitted(values, view.shape()), update));
  const Shape picks = gather(view, subscript.indices, subscript.axes, subscript.position()).shape();
  return subscript.scatter_into(base, fitted(values, picks), update);
}

array with_item(const array& a, nb::handle key, nb::handle value) {
  return updated_item(a, key, value, Update::Assign);
}

}  // namespace wootz::python
