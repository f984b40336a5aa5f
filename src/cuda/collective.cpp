// Collectives on the GPU: NCCL's, on the stream of all other work.

#include "kernel/collective.h"

#include "cuda/gpu.h"
#include "cuda/nccl.h"
#include "cuda/recipe.h"

namespace wootz::cuda {
namespace {

using family::Collective;
using enum Collective::Kind;

/// Unsigned sums have the bits of signed ones, and a complex sum is two real ones.
std::pair<Nccl::Type, size_t> summand_of(Dtype dtype) {
  if (dtype == float32 || dtype == complex64) return {Nccl::kFloat32, 4};
  if (dtype == float64) return {Nccl::kFloat64, 8};
  return {size_of(dtype) == 8 ? Nccl::kInt64 : Nccl::kInt32, size_of(dtype)};
}

class Communication final : public Executable {
 public:
  Communication(const Collective& collective, const CallKernel& call)
      : collective_(collective),
        messenger_(messenger_for(collective, call, Device::gpu)),
        input_(call.inputs[0]),
        output_(call.outputs[0]) {}

  std::shared_ptr<const Fence> launch(const Arguments& arguments) const override {
    agree();
    nccl().check(enqueue(arguments), collective_.name());
    return nullptr;
  }

 private:
  /// NCCL would wait for ever for a rank that has exited or is at another operation. Empty messages between
  /// the hosts find that out, without waiting for the GPU.
  void agree() const {
    if (collective_.kind == Send) return messenger_.send(collective_.peer, {});
    if (collective_.kind == Receive) return messenger_.receive(collective_.peer, {});
    messenger_.exchange([](int /*rank*/) { return Messenger::Parcel(); });
  }

  int enqueue(const Arguments& arguments) const {
    const Nccl& api = nccl();
    void* const comm = collective_.team->nccl;
    void* const stream = Gpu::current().stream;
    const size_t bytes = element_count(output_.shape) * size_of(output_.dtype);
    char* out = arguments.buffers[output_.buffer];
    if (collective_.kind == Send) return api.send(out, bytes, Nccl::kUint8, collective_.peer, comm, stream);
    if (collective_.kind == Receive)
      return api.recv(out, bytes, Nccl::kUint8, collective_.peer, comm, stream);

    const char* in =
        arguments.buffers[input_.buffer] + input_.layout.offset * static_cast<int64_t>(size_of(input_.dtype));
    const auto [type, item] = summand_of(output_.dtype);
    if (collective_.kind == Sum) return api.all_reduce(in, out, bytes / item, type, Nccl::kSum, comm, stream);
    if (collective_.kind == Scatter)
      return api.reduce_scatter(in, out, bytes / item, type, Nccl::kSum, comm, stream);
    const int size = collective_.team->size();
    const size_t share = bytes / size;
    if (collective_.kind == Gather) return api.all_gather(in, out, share, Nccl::kUint8, comm, stream);
    // The end of a group reports the errors of its calls.
    api.group_start();
    for (int rank = 0; rank < size; ++rank) {
      api.send(in + rank * share, share, Nccl::kUint8, rank, comm, stream);
      api.recv(out + rank * share, share, Nccl::kUint8, rank, comm, stream);
    }
    return api.group_end();
  }

  const Collective collective_;
  const Messenger messenger_;
  const Tensor input_, output_;
};

}  // namespace

Recipe make_recipe(const Collective& family, const CallKernel& call, const Target& /*target*/) {
  return {.library_steps = {{"NCCL", 0, [=] { return std::make_unique<Communication>(family, call); }}}};
}

}  // namespace wootz::cuda
