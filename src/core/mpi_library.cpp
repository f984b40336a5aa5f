#include "core/mpi_library.h"

#include <unistd.h>

#include <filesystem>

#include "core/job.h"
#include "core/symbols.h"

namespace wootz {
namespace {

constexpr std::string_view kRemedy = "install Open MPI, as in `apt install openmpi-bin`, and use its mpirun";

struct Build {
  Job::Launcher launcher;
  const char* file;
};
// Debian gives MPICH's library a name of its own.
constexpr Build kBuilds[] = {{Job::Launcher::OpenMpi, "libmpi.so.40"},
                             {Job::Launcher::Mpich, "libmpi.so.12"},
                             {Job::Launcher::Mpich, "libmpich.so.12"}};

/// A library must be of the same installation as its launcher, which a wheel or a conda environment puts
/// where the loader does not look.
std::string beside_launcher(const char* file) {
  std::error_code unreadable;
  const auto launcher = std::filesystem::read_symlink(fmt::format("/proc/{}/exe", getppid()), unreadable);
  return unreadable ? file : launcher.parent_path().parent_path() / "lib" / file;
}

Mpi with_functions(Mpi table, const Library& library) {
  find_in(library, table.initialized, "MPI_Initialized");
  find_in(library, table.finalized, "MPI_Finalized");
  find_in(library, table.init_thread, "MPI_Init_thread");
  find_in(library, table.finalize, "MPI_Finalize");
  find_in(library, table.error_string, "MPI_Error_string");
  find_in(library, table.comm_rank, "MPI_Comm_rank");
  find_in(library, table.comm_size, "MPI_Comm_size");
  find_in(library, table.comm_dup, "MPI_Comm_dup");
  find_in(library, table.comm_set_errhandler, "MPI_Comm_set_errhandler");
  find_in(library, table.isend, "MPI_Isend");
  find_in(library, table.irecv, "MPI_Irecv");
  find_in(library, table.iprobe, "MPI_Iprobe");
  find_in(library, table.get_count, "MPI_Get_count");
  find_in(library, table.test, "MPI_Test");
  return table;
}

Mpi open_mpi(const Library& library) {
  const auto address = [&](const char* name) { return reinterpret_cast<Mpi::Handle>(library.find(name)); };
  return with_functions({.world = address("ompi_mpi_comm_world"),
                         .byte = address("ompi_mpi_byte"),
                         .errors_return = address("ompi_mpi_errors_return"),
                         .any_source = -1,
                         .source_field = 0},
                        library);
}

Mpi mpich(const Library& library) {
  return with_functions({.world = 0x44000000,
                         .byte = 0x4c00010d,
                         .errors_return = 0x54000001,
                         .any_source = -2,
                         .source_field = 2},
                        library);
}

Mpi load() {
  const Job::Launcher launcher = job().launcher;
  if (launcher == Job::Launcher::Unknown)
    fail<std::runtime_error>(
        "distributed needs the mpirun of Open MPI or of MPICH, and another launcher started this process");
  for (const Build& build : kBuilds) {
    if (launcher != Job::Launcher::None && launcher != build.launcher) continue;
    for (const std::string& file : {beside_launcher(build.file), std::string(build.file)}) {
      if (dlopen(file.c_str(), RTLD_LAZY) == nullptr) continue;
      const Library library(file.c_str(), kRemedy, "distributed");
      return build.launcher == Job::Launcher::OpenMpi ? open_mpi(library) : mpich(library);
    }
  }
  fail<std::runtime_error>(
      "distributed needs {}, which was not found: {}",
      launcher == Job::Launcher::Mpich ? "MPICH's libmpi.so.12" : "Open MPI's libmpi.so.40", kRemedy);
}

}  // namespace

void Mpi::check(int code, std::string_view action) const {
  if (code == 0) return;
  // More than either library's MPI_MAX_ERROR_STRING.
  std::array<char, 2048> reason{};
  int length = 0;
  error_string(code, reason.data(), &length);
  fail<std::runtime_error>("MPI could not {}: {}", action, reason.data());
}

const Mpi& mpi() {
  static const Mpi functions = load();
  return functions;
}

}  // namespace wootz
