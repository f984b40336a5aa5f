#include "cuda/nccl.h"

#include "core/symbols.h"
#include "cuda/gpu.h"

namespace wootz::cuda {
namespace {

Nccl load() {
  const Library library("libnccl.so.2", "run `pip install nvidia-nccl-cu13`", "communication between GPUs");
  Nccl table{};
  find_in(library, table.error_string, "ncclGetErrorString");
  find_in(library, table.get_unique_id, "ncclGetUniqueId");
  find_in(library, table.comm_init_rank, "ncclCommInitRank");
  find_in(library, table.all_reduce, "ncclAllReduce");
  find_in(library, table.reduce_scatter, "ncclReduceScatter");
  find_in(library, table.all_gather, "ncclAllGather");
  find_in(library, table.send, "ncclSend");
  find_in(library, table.recv, "ncclRecv");
  find_in(library, table.group_start, "ncclGroupStart");
  find_in(library, table.group_end, "ncclGroupEnd");
  return table;
}

}  // namespace

void Nccl::check(int code, std::string_view action) const {
  if (code != 0) fail<std::runtime_error>("NCCL could not {}: {}", action, error_string(code));
}

const Nccl& nccl() {
  static const Nccl functions = load();
  return functions;
}

Nccl::Id new_nccl_id() {
  Gpu::current();
  Nccl::Id id{};
  nccl().check(nccl().get_unique_id(&id), "start");
  return id;
}

void* join_nccl(const Nccl::Id& id, int size, int rank) {
  Gpu::current();
  void* communicator = nullptr;
  nccl().check(nccl().comm_init_rank(&communicator, size, id, rank), "connect the GPUs");
  return communicator;
}

}  // namespace wootz::cuda
