#include "onnx/row_demand.hpp"

#include <algorithm>

namespace hotloop::onnx {
namespace {

constexpr int64_t kAll = INT64_MAX;

/// Exporters put a few nodes between a list and its slice.
constexpr int kFarthest = 8;

/// A negative axis might be the first.
bool spares_rows(const std::vector<int64_t>& axes) {
  return !axes.empty() && std::ranges::min(axes) > 0;
}

}  // namespace

RowDemand::RowDemand(const Plan& plan, Constants constants) : constants_(std::move(constants)) {
  index(plan.main, nullptr);
}

void RowDemand::index(const Block& block, const Operation* owner) {
  for (const Operation& operation : block.operations) {
    for (size_t i = 0; i < operation.inputs.size(); ++i) {
      if (i == 0) {
        first_inputs_.emplace(operation.inputs[i], &operation);
      } else {
        handed_on_.emplace(operation.inputs[i], kNoSlot);
      }
    }
    for (const Block& body : operation.bodies) index(body, &operation);
  }
  const bool is_branch = owner != nullptr && owner->node.type == "If";
  for (size_t i = 0; i < block.outputs.size(); ++i) {
    const bool is_taken = is_branch && i < owner->outputs.size();
    handed_on_.emplace(block.outputs[i], is_taken ? owner->outputs[i] : kNoSlot);
  }
}

int64_t RowDemand::of(Slot slot, int depth) const {
  if (slot == kNoSlot || depth > kFarthest) return kAll;
  int64_t most = 1;
  for (auto [use, end] = handed_on_.equal_range(slot); use != end; ++use)
    most = std::max(most, of(use->second, depth + 1));
  for (auto [use, end] = first_inputs_.equal_range(slot); use != end; ++use)
    most = std::max(most, through(*use->second, depth + 1));
  return most;
}

int64_t RowDemand::through(const Operation& user, int depth) const {
  const std::string& type = user.node.type;
  if (!user.node.domain.empty() || user.outputs.size() != 1) return kAll;
  if (type == "Slice") return through_slice(user, depth);
  bool keeps_rows = type == "Cast";
  if (type == "Gather") {
    const Attribute* axis = user.node.attribute("axis");
    const auto* number = axis != nullptr ? std::get_if<int64_t>(&axis->value) : nullptr;
    keeps_rows = number != nullptr && *number > 0;
  } else if (type == "Squeeze") {
    keeps_rows = spares_rows(list(user, "axes", 1, {}).value_or(std::vector<int64_t>()));
  }
  return keeps_rows ? of(user.outputs[0], depth) : kAll;
}

int64_t RowDemand::through_slice(const Operation& user, int depth) const {
  const auto starts = list(user, "starts", 1, {});
  const auto ends = list(user, "ends", 2, {});
  const auto axes = list(user, "axes", 3, {0});
  const auto steps = list(user, "steps", 4, {1});
  if (!starts || !ends || !axes || !steps) return kAll;
  if (spares_rows(*axes)) return of(user.outputs[0], depth);
  const bool takes_first_rows = *axes == std::vector<int64_t>{0} && starts->size() == 1 &&
                                ends->size() == 1 && steps->size() == 1 && starts->front() >= 0 &&
                                ends->front() >= 0 && steps->front() > 0;
  return takes_first_rows ? ends->front() : kAll;
}

std::optional<std::vector<int64_t>> RowDemand::list(const Operation& user, std::string_view name,
                                                    size_t input,
                                                    std::vector<int64_t> fallback) const {
  if (input < user.inputs.size() && user.inputs[input] != kNoSlot)
    return constants_(user.inputs[input]);
  const Attribute* attribute = user.node.attribute(name);
  if (attribute == nullptr) return fallback;
  const auto* numbers = std::get_if<std::vector<int64_t>>(&attribute->value);
  return numbers != nullptr ? std::optional(*numbers) : std::nullopt;
}

}  // namespace hotloop::onnx
