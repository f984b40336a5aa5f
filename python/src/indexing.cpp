// Subscripts: integers, slices, None and the ellipsis, and arrays of integers.

#include <fmt/format.h>

#include "bindings.h"

namespace wootz::python {
namespace {

/// A subscript as one slice of every axis, then a reshape, then a gather.
class Subscript {
 public:
  Subscript(const array& a, nb::handle key) : source_(a.shape()) {
    const nb::tuple items = PyTuple_Check(key.ptr()) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
    int64_t named = 0;
    int ellipses = 0;
    for (const nb::handle item : items) {
      ellipses += item.is(nb::ellipsis()) ? 1 : 0;
      named += item.is(nb::ellipsis()) || item.is_none() ? 0 : 1;
    }
    if (ellipses > 1) throw nb::index_error("a subscript may have only one ellipsis");
    if (named > a.ndim())
      throw nb::index_error(
          fmt::format("too many indices: got {} for an array of shape {}", named, to_string(source_))
              .c_str());
    for (const nb::handle item : items) {
      if (item.is(nb::ellipsis())) {
        end_run();
        for (int64_t i = named; i < a.ndim(); ++i) keep(0, length(), 1, length());
      } else {
        read(item);
      }
    }
    while (start.size() < source_.size()) keep(0, length(), 1, length());
  }

  Shape start, stop, step;
  /// Of the slice as it is, and once integers have dropped their axes and None has added its own.
  Shape sliced, reshaped;
  std::vector<array> indices;
  Axes axes;
  /// As in NumPy, where the integers and arrays stand if they stand together, and else in front.
  int position() const { return runs_ > 1 ? 0 : first_run_; }

 private:
  int64_t length() const { return source_[start.size()]; }

  void cut(int64_t from, int64_t to, int64_t by, int64_t count) {
    start.push_back(from);
    stop.push_back(to);
    step.push_back(by);
    sliced.push_back(count);
  }
  void keep(int64_t from, int64_t to, int64_t by, int64_t count) {
    cut(from, to, by, count);
    reshaped.push_back(count);
  }
  void end_run() { in_run_ = false; }
  void extend_run() {
    if (!std::exchange(in_run_, true) && runs_++ == 0) first_run_ = static_cast<int>(reshaped.size());
  }

  void read(nb::handle item) {
    if (item.is_none()) {
      end_run();
      reshaped.push_back(1);
    } else if (PySlice_Check(item.ptr())) {
      end_run();
      read_slice(item);
    } else if (PyIndex_Check(item.ptr()) != 0 && !PyBool_Check(item.ptr()) &&
               (PyLong_Check(item.ptr()) || as_scalar(item))) {
      extend_run();
      const int64_t index = PyNumber_AsSsize_t(item.ptr(), nullptr);
      if (index < -length() || index >= length()) {
        throw nb::index_error(fmt::format("index {} is out of range for axis {} of size {}",
                                          nb::str(item).c_str(), start.size(), length())
                                  .c_str());
      }
      const int64_t from = index < 0 ? index + length() : index;
      cut(from, from + 1, 1, 1);
    } else {
      extend_run();
      read_array(item);
    }
  }

  /// The slice with Python's integers in place of any integer arrays.
  static nb::object with_plain_bounds(nb::handle item) {
    const auto bound = [&](const char* name) -> nb::object {
      const nb::object value = item.attr(name);
      const array* held = as_array(value);
      return held != nullptr && is_integer(held->dtype()) ? value.attr("item")() : value;
    };
    return nb::steal(PySlice_New(bound("start").ptr(), bound("stop").ptr(), bound("step").ptr()));
  }

  void read_slice(nb::handle item) {
    Py_ssize_t from = 0;
    Py_ssize_t to = 0;
    Py_ssize_t by = 0;
    if (PySlice_Unpack(item.ptr(), &from, &to, &by) != 0) {
      PyErr_Clear();
      if (PySlice_Unpack(with_plain_bounds(item).ptr(), &from, &to, &by) != 0) throw nb::python_error();
    }
    const int64_t count = PySlice_AdjustIndices(length(), &from, &to, by);
    // Python's -1 here is "before the first", which a negative bound would wrap around.
    count == 0 ? keep(0, 0, 1, 0) : keep(from, to < 0 ? -length() - 1 : to, by, count);
  }

  void read_array(nb::handle item) {
    const std::optional<array> given = is_array_like(item) ? std::optional(to_array(item)) : std::nullopt;
    if (!given || (!is_integer(given->dtype()) && given->size() > 0)) {
      const std::string kind = given ? std::string(to_string(given->dtype())) : type_name_of(item);
      throw nb::index_error(
          fmt::format(
              "expected integers, slices, None, an ellipsis or arrays of integers in a subscript, got {}",
              kind)
              .c_str());
    }
    indices.push_back(given->size() > 0 ? *given : astype(*given, int32));
    axes.push_back(static_cast<int>(reshaped.size()));
    keep(0, length(), 1, length());
  }

  Shape source_;
  bool in_run_ = false;
  int runs_ = 0;
  int first_run_ = 0;
};

}  // namespace

array get_item(const array& a, nb::handle key) {
  const Subscript subscript(a, key);
  const array view = reshape(slice(a, subscript.start, subscript.stop, subscript.step), subscript.reshaped);
  return subscript.indices.empty() ? view
                                   : gather(view, subscript.indices, subscript.axes, subscript.position());
}

array with_item(const array& a, nb::handle key, nb::handle value) {
  const Subscript subscript(a, key);
  if (!subscript.indices.empty())
    throw nb::index_error(
        "assignment takes integers, slices, None and an ellipsis in its subscript, not arrays");
  array update = to_array(value, a.dtype());
  // As in NumPy, the value may have more axes than its place if the extra ones have length 1.
  while (update.shape().size() > subscript.reshaped.size() && update.shape(0) == 1)
    update = squeeze(update, Axes{0});
  return slice_update(a, reshape(broadcast_to(update, subscript.reshaped), subscript.sliced), subscript.start,
                      subscript.stop, subscript.step);
}

}  // namespace wootz::python
