// Functions with rules of their own.

#include "runtime/trace.h"
#include "transforms/collective_rules.h"
#include "transforms/tapes.h"

namespace wootz {

ArrayList with_rules(const ArrayList& inputs, const ArrayList& outputs, CustomRules rules) {
  return runtime::Trace::mark(inputs, outputs, std::make_shared<const CustomRules>(std::move(rules)));
}

ArrayFunction custom_function(ArrayFunction fun, CustomRules rules) {
  return [fun = std::move(fun), kept = std::make_shared<const CustomRules>(std::move(rules))](
             const ArrayList& inputs) { return runtime::Trace::mark(inputs, fun(inputs), kept); };
}

// The gradient replays the recording and does not call `fun` again. So it draws the same random
// numbers, repeats no side effects, and reaches the arrays that `fun` closes over.
ArrayFunction checkpoint(ArrayFunction fun) {
  return [fun = std::move(fun)](const ArrayList& inputs) {
    if (!runtime::Trace::active()) return fun(inputs);
    const auto tape = std::make_shared<Tape>(transforms::record(fun, inputs));
    ArrayList outputs = transforms::picked(tape->values, tape->outputs);
    if (!transforms::reuse_collectives(*tape)) return outputs;
    ArrayList primals = inputs;
    transforms::detach(*tape);
    for (const int value : tape->captured) primals.push_back(std::exchange(tape->values[value], array(0)));
    const auto backward = [tape](const ArrayList& given, const ArrayList& cotangents, const ArrayList&) {
      return vjp([&](const ArrayList& all) { return transforms::replay(*tape, all); }, given, cotangents)
          .second;
    };
    return with_rules(primals, outputs, {.vjp = backward});
  };
}

}  // namespace wootz
