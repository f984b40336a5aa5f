#include "core/job.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string_view>

namespace wootz {
namespace {

/// At least `least`, which is also what a missing variable gives.
int number_in(const char* variable, int least) {
  const char* setting = std::getenv(variable);
  const std::string_view text = setting != nullptr ? setting : "";
  int number = least;
  std::from_chars(text.begin(), text.end(), number);
  return std::max(number, least);
}

Job read_environment() {
  using enum Job::Launcher;
  if (const int size = number_in("OMPI_COMM_WORLD_SIZE", 0); size > 0)
    return {OpenMpi, size, number_in("OMPI_COMM_WORLD_LOCAL_RANK", 0),
            number_in("OMPI_COMM_WORLD_LOCAL_SIZE", 1)};
  if (const int size = number_in("PMI_SIZE", 0); size > 0)
    return {Mpich, size, number_in("MPI_LOCALRANKID", 0), number_in("MPI_LOCALNRANKS", 1)};
  if (std::getenv("PMIX_RANK") != nullptr) return {Unknown, number_in("SLURM_STEP_NUM_TASKS", 1)};
  return {};
}

}  // namespace

const Job& job() {
  static const Job given = read_environment();
  return given;
}

}  // namespace wootz
