#pragma once

// NCCL, loaded on first use. Its header needs CUDA's runtime, so the little that is used is declared here.

#include <array>
#include <cstddef>
#include <string_view>

namespace wootz::cuda {

struct Nccl {
  /// What the ranks of a new communicator meet by.
  using Id = std::array<char, 128>;
  enum Type : int { kUint8 = 1, kInt32 = 2, kInt64 = 4, kFloat32 = 7, kFloat64 = 8 };
  static constexpr int kSum = 0;

  const char* (*error_string)(int code);
  int (*get_unique_id)(Id* id);
  int (*comm_init_rank)(void** comm, int size, Id id, int rank);
  int (*all_reduce)(const void* in, void* out, size_t count, Type type, int op, void* comm, void* stream);
  int (*reduce_scatter)(const void* in, void* out, size_t out_count, Type type, int op, void* comm,
                        void* stream);
  int (*all_gather)(const void* in, void* out, size_t in_count, Type type, void* comm, void* stream);
  int (*send)(const void* in, size_t count, Type type, int peer, void* comm, void* stream);
  int (*recv)(void* out, size_t count, Type type, int peer, void* comm, void* stream);
  int (*group_start)();
  int (*group_end)();

  /// Throws std::runtime_error, saying what failed and why, unless `code` is success.
  void check(int code, std::string_view action) const;
};

/// Throws, naming the package to install, if it is missing.
const Nccl& nccl();

Nccl::Id new_nccl_id();
/// A communicator on the GPU in use. It waits for the other ranks.
void* join_nccl(const Nccl::Id& id, int size, int rank);

}  // namespace wootz::cuda
