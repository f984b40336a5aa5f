#include "cuda/small_factor.h"

#include <fmt/ranges.h>

#include "core/util.h"
#include "cuda/backend.h"
#include "cuda/geometry.h"
#include "cuda/gpu.h"
#include "cuda/launches.h"
#include "kernel/families/linalg.h"

namespace wootz::cuda {
namespace {

using Kind = family::Factor::Kind;

// The matrices of 128 threads fit in static shared memory, in float64 too.
constexpr int kThreads = 128;
constexpr uint64_t kNoFailure = UINT64_MAX;

/// A step on the host, around the kernel that leaves the first matrix to fail in the workspace.
LibraryStep verdict_step(size_t position, const std::function<void(char* first_failure)>& action) {
  struct Step final : Executable {
    std::shared_ptr<const Fence> launch(const Arguments& arguments) const override {
      if (Gpu::current().stream != Gpu::current().queue)
        throw std::runtime_error("a factorization's verdict cannot be recorded in a graph");
      action(arguments.workspace);
      return nullptr;
    }
    std::function<void(char*)> action;
  };
  return {"verdict", position, [=] {
            auto step = std::make_unique<Step>();
            step->action = action;
            return step;
          }};
}

}  // namespace

Recipe small_factor_recipe(const family::Factor& family, const CallKernel& call) {
  const Shape& shape = call.inputs.back().shape;
  const int64_t count = shape[0], side = shape[2], columns = family.kind == Kind::Solve ? shape[1] : 1;
  Fields fields(needs_wide_index({count, std::max(shape[1], side), side}, {}));
  std::vector<std::string> arguments;
  for (const auto* tensors : {&call.inputs, &call.outputs}) {
    for (const Tensor& each : *tensors) {
      arguments.push_back(fields.buffer(fmt::format("array{}", arguments.size()), each.dtype, each.buffer,
                                        each.layout.offset));
    }
  }
  if (family.kind == Kind::Solve) arguments.push_back(fields.index("columns", columns));
  Recipe recipe;
  if (family.kind != Kind::Lu) {
    arguments.push_back(fields.pointer("first_failure", "u64", Fields::Late::Workspace));
    recipe.workspace_bytes = kBufferAlignment;
  }
  if (family.kind != Kind::Lu && !family.unit) {
    const auto clear = [](char* place) { backend().upload(place, &kNoFailure, sizeof kNoFailure); };
    const auto report = [=](char* place) {
      uint64_t failed = 0;
      check(driver().cuStreamSynchronize(Gpu::current().queue), "factor matrices");
      backend().download(&failed, place, sizeof failed);
      family.require(failed == kNoFailure, static_cast<int64_t>(failed), count,
                     family.kind == Kind::Solve ? "is singular" : "is not positive definite");
    };
    recipe.library_steps = {verdict_step(0, clear), verdict_step(1, report)};
  }

  const int lanes = power_of_two(side, 32);
  fields.index("side", side);
  fields.index("teams", count * columns);
  const std::string method = family.kind == Kind::Solve
                                 ? fmt::format("solve<{}, {}>", family.upper, family.unit)
                                 : std::string(family.name());
  const std::string members =
      fmt::format("  void run() const {{ SmallMatrix<{}, {}, {}>(side, teams).{}({}); }}\n",
                  type_name(call.inputs[0].dtype), lanes, kThreads, method, fmt::join(arguments, ", "));
  recipe.launches.push_back(make_launch(family.name(), "small_factor.cuh", std::move(fields), members,
                                        ceil_div(count * columns, kThreads / lanes), kThreads));
  return recipe;
}

}  // namespace wootz::cuda
