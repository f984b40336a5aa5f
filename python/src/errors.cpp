#include <fmt/format.h>

#include <cerrno>

#include "file_objects.h"

namespace wootz::python {
namespace {

struct ErrorTypes {
  nb::handle axis;
  nb::handle file;
  nb::handle missing;
};

}  // namespace

// Each has as its bases every type that MLX or NumPy raises for the same fault.
void bind_errors(nb::module_& module) {
  const auto define = [&](const char* name, const char* doc, const nb::tuple& bases) {
    const nb::handle type =
        PyErr_NewExceptionWithDoc(fmt::format("wootz.core.{}", name).c_str(), doc, bases.ptr(), nullptr);
    if (!type.is_valid()) throw nb::python_error();
    module.attr(name) = type;
    return type;
  };
  static ErrorTypes types;
  types.axis = define("AxisError", "An axis that the array does not have.",
                      nb::make_tuple(nb::handle(PyExc_ValueError), nb::handle(PyExc_IndexError)));
  types.file = define("FileError", "A file that cannot be read or written, or is not what it claims to be.",
                      nb::make_tuple(nb::handle(PyExc_OSError), nb::handle(PyExc_RuntimeError),
                                     nb::handle(PyExc_ValueError)));
  types.missing = define("MissingFileError", "A file, or the folder for one, that does not exist.",
                         nb::make_tuple(types.file, nb::handle(PyExc_FileNotFoundError)));
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const AxisError& error) {
      PyErr_SetString(types.axis.ptr(), error.what());
    } catch (const FileError& error) {
      const nb::handle type = error.code() == ENOENT ? types.missing : types.file;
      const nb::object raised = type(to_text(error.what()));
      if (error.code() != 0) raised.attr("errno") = error.code();
      PyErr_SetObject(type.ptr(), raised.ptr());
    }
  });
}

}  // namespace wootz::python
