// The rules of users' kernels, of which nothing is known but how to run them.

#include "transforms/rules.h"

namespace wootz::transforms {
namespace {

[[noreturn]] void refuse(const Site& at, std::string_view rule) {
  fail("{} has no derivative: call it in a custom_function that has a {}, or use stop_gradient",
       at.family<family::Custom>().code->title(), rule);
}

void pull(const Backward& at) { refuse(at, "vjp"); }
MaybeArrays push(const Forward& at) { refuse(at, "jvp"); }

}  // namespace

const Rules kCustomKernelRules{pull, push, batch_by_loop};

}  // namespace wootz::transforms
