#include "transforms/rules.h"

namespace wootz::transforms {

const Rules kCustomKernelRules{pull_nothing, push_nothing, batch_by_loop};

}  // namespace wootz::transforms
