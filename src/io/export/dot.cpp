// The lazy graph, for Graphviz.

#include <unordered_map>

#include "io/export/stored.h"
#include "io/export/walk.h"
#include "io/output.h"

namespace wootz {
namespace {

std::string escaped(std::string_view text) {
  std::string result;
  for (const char each : text) {
    if (each == '"' || each == '\\') result += '\\';
    result += each;
  }
  return result;
}

std::string label_of(const io::Visited& visited) {
  const Node& node = *visited.node.node();
  if (node.as<primitive::Constant>() != nullptr) return "constant";
  if (visited.stopped || node.as<primitive::Data>() != nullptr) return "data";
  if (const auto* part = node.as<primitive::Part>()) return fmt::format("result {}", part->index);
  if (const auto* call = node.as<primitive::Call>()) return std::string(name_of(*call->family));
  const io::Step step = io::encode(node.primitive);
  const auto function = step.attributes.find("function");
  return function == step.attributes.end() ? step.op : std::get<std::string>(function->second);
}

}  // namespace

std::string to_dot(const ArrayList& outputs, const NamedArrays& named) {
  ArrayList roots = outputs;
  std::unordered_map<const Node*, std::string> names;
  for (const auto& [name, each] : named) {
    roots.push_back(each);
    names[each.node()] += escaped(name) + " = ";
  }
  std::unordered_map<const Node*, size_t> numbers;
  std::string text = "digraph {\n";
  for (const io::Visited& each : io::walk(roots)) {
    const size_t number = numbers.size();
    numbers[each.node.node()] = number;
    text += fmt::format("  n{} [label=\"{}{}\\n{}\", shape={}];\n", number, names[each.node.node()],
                        label_of(each), io::describe(io::form_of(each.node)),
                        each.inputs.empty() ? "ellipse" : "box");
    for (const Node* input : each.inputs) text += fmt::format("  n{} -> n{};\n", numbers[input], number);
  }
  for (const array& each : outputs) text += fmt::format("  n{} [peripheries=2];\n", numbers[each.node()]);
  return text + "}\n";
}

void export_to_dot(const Destination& file, const ArrayList& outputs, const NamedArrays& named) {
  io::Output output(file, "");
  output.write(to_dot(outputs, named));
  output.finish();
}

}  // namespace wootz
