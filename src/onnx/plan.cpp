#include "onnx/plan.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/printable.hpp"
#include "onnx/functions.hpp"
#include "onnx/registry.hpp"
#include "onnx/schedule.hpp"

namespace hotloop::onnx {
namespace {

/// The names that a graph or a function's body sees.
struct Scope {
  const Scope* outer = nullptr;
  std::vector<Attribute> arguments;  ///< The attributes of the enclosing call to a function.
  std::string prefix;                ///< For the names of nodes in that call.
  int depth = 0;
  std::unordered_map<std::string, Slot> slots;

  Slot find(const std::string& name) const {
    if (name.empty()) return kNoSlot;
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->slots.find(name); found != scope->slots.end()) {
        return found->second;
      }
    }
    fail<ModelError>("\"{}\" is used, but no input, initialiser or node gives it", name);
  }
};

std::string qualified_type(const Node& node) {
  return node.domain.empty() ? node.type : node.domain + "." + node.type;
}

/// The last characters of a name. Each node of a call repeats the call's, so they must be bounded.
std::string shortened(const std::string& name) {
  constexpr size_t kLongest = 200;
  return name.size() <= kLongest ? name : "..." + name.substr(name.size() - kLongest);
}

/// The node as it is in one call: references to the call's attributes are replaced.
Node instantiate(Node node, const Scope& scope) {
  node.name = printable(shortened(scope.prefix + node.label()));
  for (Attribute& attribute : node.attributes) {
    if (const auto* reference = std::get_if<Reference>(&attribute.value)) {
      const auto given = std::ranges::find(scope.arguments, reference->name, &Attribute::name);
      if (given != scope.arguments.end()) attribute.value = given->value;
    }
  }
  std::erase_if(node.attributes, [](const Attribute& attribute) {
    return std::holds_alternative<Reference>(attribute.value);
  });
  return node;
}

class Planner {
 public:
  explicit Planner(const Model& model)
      : model_(model),
        functions_(model),
        unsupported_(model.unsupported.begin(), model.unsupported.end()) {}

  Plan plan() && {
    Scope scope;
    declare_inputs(scope);
    plan_.outputs = model_.graph.outputs;
    for (size_t i = 0; i < model_.output_names.size(); ++i) {
      plan_.outputs[i].name = model_.output_names[i];
    }
    plan_.main.outputs = add_graph(model_.graph, scope, plan_.main);
    if (std::ranges::count(plan_.main.outputs, kNoSlot) > 0) {
      fail<ModelError>("one of the model's outputs has no name");
    }
    if (!unsupported_.empty()) {
      std::string list;
      for (const std::string& line : unsupported_) list += "\n  " + line;
      fail<UnsupportedError>(
          "hotloop cannot run this model, which uses:{}\nExport the model without these, cut "
          "them off with onnx.utils.extract_model, or leave them to ONNX Runtime with the plug-in "
          "(hotloop.plugin). docs/operators.md lists what is supported.",
          list);
    }
    return std::move(plan_);
  }

 private:
  Slot new_slot() {
    plan_.slots.emplace_back();
    return static_cast<Slot>(plan_.slots.size() - 1);
  }

  Slot define(const std::string& name, Scope& scope) {
    return name.empty() ? kNoSlot : scope.slots[name] = new_slot();
  }

  void declare_inputs(Scope& scope) {
    std::set<std::string_view> initialized;
    for (const auto& [name, tensor] : model_.graph.initializers) initialized.insert(name);
    const auto declare = [&](bool with_initializer) {
      for (const TensorInfo& input : model_.graph.inputs) {
        if (initialized.contains(input.name) != with_initializer) continue;
        if (input.name.empty() || scope.slots.contains(input.name)) {
          fail<ModelError>("the input name \"{}\" is empty or repeated", input.name);
        }
        define(input.name, scope);
        plan_.inputs.push_back(input);
      }
    };
    declare(false);
    plan_.inputs_without_initializer = plan_.inputs.size();
    if (model_.overridable_initializers) declare(true);
  }

  /// Appends the graph's nodes to `block`, and returns its outputs. Its inputs are in `scope`.
  std::vector<Slot> add_graph(const Graph& graph, Scope& scope, Block& block) {
    check_nesting(scope.depth);
    for (const auto& [name, tensor] : graph.initializers) {
      if (scope.slots.contains(name) && plan_.slots[scope.slots.at(name)].initializer) {
        fail<ModelError>("two initialisers are named \"{}\"", name);
      }
      const Slot slot = scope.slots.contains(name) ? scope.slots.at(name) : define(name, scope);
      if (slot != kNoSlot) plan_.slots[slot].initializer = tensor;
    }
    for (const Node* node : schedule(graph)) add_node(instantiate(*node, scope), scope, block);
    std::vector<Slot> outputs;
    outputs.reserve(graph.outputs.size());
    for (const TensorInfo& output : graph.outputs) outputs.push_back(scope.find(output.name));
    return outputs;
  }

  void add_node(Node node, Scope& scope, Block& block) {
    // Functions has counted all else, but a call may also pass a long list or a graph to its nodes.
    if (!scope.prefix.empty()) written_out_.add(node);
    std::vector<Slot> inputs;
    for (const std::string& name : node.inputs) inputs.push_back(scope.find(name));
    if (const Function* function = functions_.called_by(node)) {
      return inline_call(node, *function, inputs, scope, block);
    }
    const Operator* entry = checked_operator(node);

    // With no Identity in the way, the state that a loop leaves alone is plain to see.
    if (entry != nullptr && entry->name == "Identity" && inputs.size() == 1 &&
        inputs[0] != kNoSlot && node.outputs.size() == 1) {
      scope.slots[node.outputs[0]] = inputs[0];
      return;
    }
    Operation operation{.entry = entry,
                        .origin = std::make_shared<const std::string>(node.name),
                        .inputs = inputs,
                        .reads = inputs};
    if (entry != nullptr && entry->draws && plan_.entropy == kNoSlot) plan_.entropy = new_slot();
    add_bodies(node, scope, operation);
    std::erase(operation.reads, kNoSlot);
    for (const std::string& name : node.outputs) operation.outputs.push_back(define(name, scope));
    operation.settled = new_slot();
    operation.node = std::move(node);

    if (!is_constant(operation)) return block.operations.push_back(std::move(operation));
    for (const Slot slot : operation.outputs) {
      if (slot != kNoSlot) plan_.slots[slot].constant = plan_.constants.size();
    }
    plan_.constants.push_back(std::move(operation));
  }

  bool is_constant(const Operation& operation) const {
    if (operation.entry == nullptr || operation.entry->waits || operation.entry->draws)
      return false;
    if (operation.reads.empty()) return operation.node.type == "Constant";
    return operation.bodies.empty() &&
           std::ranges::all_of(operation.reads, [&](Slot slot) { return plan_.is_constant(slot); });
  }

  void add_bodies(const Node& node, const Scope& scope, Operation& operation) {
    for (const Attribute& attribute : node.attributes) {
      const auto* graph = std::get_if<std::shared_ptr<const Graph>>(&attribute.value);
      if (graph == nullptr) continue;
      const size_t first_own_slot = plan_.slots.size();
      Scope inner{&scope, scope.arguments, scope.prefix, scope.depth + 1};
      Block body{.name = attribute.name};
      for (const TensorInfo& input : (*graph)->inputs) {
        body.inputs.push_back(inner.slots[input.name] = new_slot());
      }
      body.outputs = add_graph(**graph, inner, body);
      if (std::ranges::count(body.outputs, kNoSlot) > 0) {
        fail<ModelError>("node \"{}\": an output of its {} has no name", node.name, body.name);
      }
      for (const Slot slot : body.inputs) {
        if (plan_.slots[slot].initializer) {
          fail<ModelError>("node \"{}\": an input of its {} is an initialiser", node.name,
                           body.name);
        }
      }
      const auto capture = [&](Slot slot) {
        if (slot < first_own_slot) operation.reads.push_back(slot);
      };
      std::ranges::for_each(body.outputs, capture);
      for (const Operation& part : body.operations) std::ranges::for_each(part.reads, capture);
      operation.bodies.push_back(std::move(body));
    }
  }

  void inline_call(const Node& call, const Function& function, std::vector<Slot> inputs,
                   Scope& scope, Block& block) {
    const Graph& body = function.body;
    if (inputs.size() > body.inputs.size() || call.outputs.size() > body.outputs.size()) {
      fail<ModelError>("node \"{}\" has more inputs or outputs than its function {}", call.name,
                       function.name);
    }
    Scope inner{nullptr, call.attributes, call.name + "/", scope.depth + 1};
    inner.arguments.insert(inner.arguments.end(), function.defaults.begin(),
                           function.defaults.end());
    inputs.resize(body.inputs.size(), kNoSlot);
    for (size_t i = 0; i < inputs.size(); ++i) inner.slots[body.inputs[i].name] = inputs[i];
    const std::vector<Slot> outputs = add_graph(body, inner, block);
    for (size_t i = 0; i < call.outputs.size(); ++i) scope.slots[call.outputs[i]] = outputs[i];
  }

  /// Notes whatever about the node is unsupported.
  const Operator* checked_operator(const Node& node) {
    const std::string type = qualified_type(node);
    const Operator* entry = find_operator(node);
    if (node.domain.empty() && node.opset > kNewestOpset) {
      unsupported_.insert(
          fmt::format("opset {}, which is newer than {}", node.opset, kNewestOpset));
    }
    if (entry == nullptr) {
      const std::vector<Operator>& all = all_operators();
      const auto first = std::ranges::find_if(all, [&](const Operator& other) {
        return other.name == node.type && other.domain == node.domain;
      });
      if (first == all.end()) {
        unsupported_.insert("the operator " + type);
      } else if (node.opset == 0) {
        fail<ModelError>("the model uses {} but imports no version of its domain", type);
      } else {
        unsupported_.insert(
            fmt::format("the operator {} at opset {}, which onnx.version_converter can raise to {}",
                        type, node.opset, first->since));
      }
      return nullptr;
    }
    for (const Attribute& attribute : node.attributes) {
      const std::string subject = fmt::format("the attribute \"{}\" of {}", attribute.name, type);
      if (!entry->understands(attribute.name)) {
        unsupported_.insert(subject);
      } else if (const auto* value = std::get_if<Unsupported>(&attribute.value)) {
        unsupported_.insert(subject + ": " + value->what);
      }
    }
    if (entry->unsupported_variant != nullptr) {
      const std::string variant = entry->unsupported_variant(node);
      if (!variant.empty()) unsupported_.insert(fmt::format("{} with {}", type, variant));
    }
    return entry;
  }

  const Model& model_;
  const Functions functions_;
  Bulk written_out_;
  Plan plan_;
  std::set<std::string> unsupported_;
};

}  // namespace

const Block& Operation::body(std::string_view name) const {
  const auto found = std::ranges::find(bodies, name, &Block::name);
  if (found == bodies.end()) fail<ModelError>("the graph attribute \"{}\" is missing", name);
  return *found;
}

Plan make_plan(const Model& model) { return Planner(model).plan(); }

}  // namespace hotloop::onnx
