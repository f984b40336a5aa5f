#pragma once

// The few functions of MPI that move bytes, loaded on first use. They are declared here and not taken from
// mpi.h, so that one build serves Open MPI and MPICH, whose ABIs differ.

#include <array>
#include <cstdint>
#include <string_view>

namespace wootz {

struct Mpi {
  /// Open MPI's handles are pointers and MPICH's are ints. On the little-endian machines that Wootz runs on,
  /// either is the low bytes of this, as an argument and in memory.
  using Handle = intptr_t;
  /// Room for either's.
  struct alignas(8) Status : std::array<int, 8> {};

  Handle world, byte, errors_return;
  int any_source;
  /// Where a status has the sender's rank. The tag comes next.
  size_t source_field;
  static constexpr int kAnyTag = -1;
  static constexpr int kThreadSerialized = 2;

  int (*initialized)(int* flag);
  int (*finalized)(int* flag);
  int (*init_thread)(int* argc, char*** argv, int required, int* provided);
  int (*finalize)();
  int (*error_string)(int code, char* text, int* length);
  int (*comm_rank)(Handle comm, int* rank);
  int (*comm_size)(Handle comm, int* size);
  int (*comm_dup)(Handle comm, Handle* copy);
  int (*comm_set_errhandler)(Handle comm, Handle handler);
  int (*isend)(const void* data, int count, Handle type, int to, int tag, Handle comm, Handle* request);
  int (*irecv)(void* data, int count, Handle type, int from, int tag, Handle comm, Handle* request);
  int (*iprobe)(int from, int tag, Handle comm, int* found, Status* status);
  int (*get_count)(const Status* status, Handle type, int* count);
  int (*test)(Handle* request, int* done, Status* status);

  /// Throws std::runtime_error, saying what failed and why, unless `code` is success.
  void check(int code, std::string_view action) const;
};

/// The library that belongs to the job's launcher. Throws std::runtime_error, naming what to install.
const Mpi& mpi();

}  // namespace wootz
