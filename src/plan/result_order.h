#pragma once

#include "plan/lower.h"

namespace wootz::plan {

/// A map whose inputs all lie transposed stores its results that way too, if no other kernel of the plan
/// reads them. Their readers are planned later, from the strides that they find.
void keep_order_of_inputs(const Snapshot& graph, std::vector<Lowered>& all, Partition& parts);

}  // namespace wootz::plan
