#pragma once

#include "plan/snapshot.h"

namespace wootz::plan {

/// The nodes to evaluate first, one at a time and in this order, if the graph is a step that extends
/// many stored arrays: the caches of a model that generates.
///
/// Such a graph has new shapes at every step, and planning all of it would take longer than running
/// it. Its layers are alike, so in stages they share one plan. An extended array is stored anyway.
std::vector<array> stages_of(const Snapshot& graph);

}  // namespace wootz::plan
