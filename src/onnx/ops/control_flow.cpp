// Constant, Identity and If, and the table that also holds Loop and Scan.
#include <algorithm>

#include "base/fail.hpp"
#include "ir/host_value.hpp"
#include "ir/match.hpp"
#include "onnx/control_flow.hpp"
#include "onnx/importer.hpp"
#include "onnx/ops/common.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/loop.hpp"

namespace hotloop::onnx {
namespace {

Results constant(const Context& node) {
  if (node.has("value_int")) return ir::scalar(node.integer("value_int"));
  if (node.has("value_ints")) return ir::from_dims(ir::shape_of(node.integers("value_ints")));
  if (node.has("value_float")) return ir::scalar(DType::Float32, node.real("value_float"));
  if (node.has("value_floats")) {
    const std::vector<double> numbers = node.reals("value_floats");
    Tensor tensor = Tensor::empty(DType::Float32, {std::ssize(numbers)});
    std::ranges::transform(numbers, tensor.elements<float>().begin(),
                           [](double number) { return static_cast<float>(number); });
    return ir::constant(std::move(tensor));
  }
  return ir::constant(node.tensor(node.has("sparse_value") ? "sparse_value" : "value"));
}

Results identity(const Context& node) { return node.item(0); }

/// Whether the nodes made after `serial` may run when their branch is not taken: they cannot
/// report an error, and they are cheaper than a wait for the condition.
bool is_safe_to_speculate(const ir::Values& outputs, uint64_t serial) {
  constexpr int64_t kMostElements = int64_t{1} << 20;
  constexpr int64_t kMostNodes = 512;
  int64_t nodes = 0;
  return std::ranges::all_of(ir::nodes_of(outputs, serial), [&](const Value& x) {
    if (x.as<ir::Input>() || x.as<ir::Constant>()) return true;
    const auto* map = x.as<ir::Map>();
    return !(map != nullptr && map->op == ir::ScalarOp::CheckIndex) && !x.as<ir::Loop>() &&
           !x.as<ir::Conv>() && ir::count_of(x.shape()).hint() <= kMostElements &&
           ++nodes <= kMostNodes;
  });
}

/// The list `x` where `condition` holds, and otherwise `empty`, if that is the same list with no
/// entries. Exporters guard a suppression of no boxes so.
Value list_or_empty(const Context& node, const Value& condition, const Value& x,
                    const Value& empty) {
  if (x.rank() == 0 || !has_count(x.size(0)) || !same(with(x.shape(), 0, 0), empty.shape()))
    return {};
  return slice(x, 0, 0, node.importer().counts().only_if(condition, x.size(0)));
}

/// Absent if the host would have to know the condition for the result's type.
Value selected(const Context& node, const Value& condition, const Item& if_true,
               const Item& if_false) {
  const auto* a = std::get_if<Value>(&if_true);
  const auto* b = std::get_if<Value>(&if_false);
  if (a == nullptr || b == nullptr || a->dtype() != b->dtype()) return {};
  if (Value list = list_or_empty(node, condition, *a, *b)) return list;
  if (Value list = list_or_empty(node, ~condition, *b, *a)) return list;
  return a->shape() == b->shape() ? where(condition, *a, *b) : Value();
}

/// Both branches and a select, if they give tensors of equal types.
std::optional<ir::Values> select_branches(const Context& node) {
  const Value condition = reshape(node.input(0), {});
  const uint64_t serial = ir::next_serial();
  Items if_true;
  Items if_false;
  try {
    if_true = node.importer().build_body(node.operation().body("then_branch"), {});
    if_false = node.importer().build_body(node.operation().body("else_branch"), {});
  } catch (const NeedsHost&) {
    return std::nullopt;
  } catch (const Error&) {
    // The condition may well exist to keep these sizes out of one branch.
    return std::nullopt;
  }
  if (if_true.size() != if_false.size()) return std::nullopt;
  Values results;
  for (size_t i = 0; i < if_true.size(); ++i) {
    results.push_back(selected(node, condition, if_true[i], if_false[i]));
    if (!results.back()) return std::nullopt;
  }
  Values computed = node.importer().counts().values();
  computed.insert(computed.end(), results.begin(), results.end());
  return is_safe_to_speculate(computed, serial) ? std::optional(results) : std::nullopt;
}

Results if_then_else(const Context& node) {
  const Value condition = node.input(0);
  if (condition.dtype() != DType::Bool || ir::count_of(condition.shape()) != 1) {
    fail<ModelError>("its condition must be a single bool");
  }
  std::optional<Shape> on_host;
  if (condition.node().loops.empty()) on_host = node.importer().host_values().demand(condition);
  if (!on_host || has_count(*on_host)) {
    if (const std::optional<Values> results = select_branches(node)) return *results;
  }
  const bool taken = node.dim_of(condition) != 0;
  return node.importer().build_branch(node.operation().body(taken ? "then_branch" : "else_branch"));
}

constexpr Operator kOperators[] = {
    {"Constant", 1, constant, "sparse_value value value_float value_floats value_int value_ints"},
    {"Identity", 1, identity},
    {"If", 1, if_then_else, "else_branch then_branch"},
    {"Loop", 1, loop, "body"},
    {"Scan", 8, batched_scan, "body directions num_scan_inputs"},
    {"Scan", 9, scan,
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions"},
};

}  // namespace

ControlFlow control_flow_of(const Operation& operation) {
  const std::string& type = operation.node.type;
  if (type == "If") return IfFlow{operation.body("then_branch"), operation.body("else_branch")};
  if (type == "Loop") return LoopFlow{operation.body("body")};
  if (type == "Scan") return ScanFlow{operation.body("body"), ScanLayout(operation)};
  ensure(type == "SequenceMap", "only control flow runs on the host");
  return MapFlow{operation.body("body")};
}

Family control_flow_operators() { return kOperators; }

}  // namespace hotloop::onnx
