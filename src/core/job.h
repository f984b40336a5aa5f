#pragma once

#include <cstdint>

namespace wootz {

/// What `mpirun` tells a process through its environment. Reading it loads no library.
struct Job {
  enum class Launcher : uint8_t { None, OpenMpi, Mpich, Unknown };

  Launcher launcher = Launcher::None;
  int size = 1;
  /// Among the processes on this host, which share its cores and GPUs.
  int local_rank = 0;
  int local_size = 1;
};

const Job& job();

}  // namespace wootz
