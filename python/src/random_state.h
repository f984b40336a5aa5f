#pragma once

namespace wootz::python {

/// The type of `random.state`. It holds nothing, and stands for the key of whichever thread uses it.
struct RandomState {};

}  // namespace wootz::python
