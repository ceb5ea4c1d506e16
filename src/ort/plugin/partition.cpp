#include "ort/plugin/partition.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/printable.hpp"
#include "onnx/plan.hpp"
#include "ort/elements.hpp"
#include "ort/plugin/translate.hpp"

namespace hotloop::ort::plugin {
namespace {

void refuse_skipped(const onnx::Graph& graph, const Rules& rules) {
  for (const onnx::Node& node : graph.nodes) {
    if (rules.skipped.contains(node.type)) {
      fail<UnsupportedError>("skip_operators names {}", node.type);
    }
    for (const onnx::Attribute& attribute : node.attributes) {
      const auto* body = std::get_if<std::shared_ptr<const onnx::Graph>>(&attribute.value);
      if (body != nullptr) refuse_skipped(**body, rules);
    }
  }
}

/// Why hotloop would not load a model of this node alone. Empty if it would.
std::string objection_to(Ort::ConstGraph graph, Ort::ConstNode node, const Rules& rules) try {
  const onnx::Model model = model_of(
      graph, {&node, 1}, reads_of(node), present(node.GetOutputs()),
      [](const std::string& /*name*/, Ort::ConstValue value) { return borrow_weight(value); });
  refuse_skipped(model.graph, rules);
  onnx::make_plan(model);
  return {};
} catch (const std::exception& error) {
  return error.what();
}

/// A part takes and gives only plain tensors. Inside it, there may be sequences and 4-bit types.
bool can_cross(Ort::ConstValueInfo value) {
  return value.TypeInfo().GetONNXType() == ONNX_TYPE_TENSOR &&
         !is_packed(dtype_of(value.TypeInfo().GetTensorTypeAndShapeInfo().GetElementType()));
}

class Partitioner {
 public:
  Partitioner(Ort::ConstGraph graph, const Rules& rules) : rules_(rules) {
    for (const Ort::ConstNode& node : graph.GetNodes()) {
      Entry& entry = entries_.emplace_back(Entry{node, reads_of(node), present(node.GetOutputs())});
      std::erase_if(entry.reads, [](auto value) { return value.IsConstantInitializer(); });
      for (const auto& value : entry.reads)
        readers_[value.GetName()].push_back(entries_.size() - 1);
      for (const auto& value : entry.writes) writers_[value.GetName()] = entries_.size() - 1;
      if (const std::string reason = objection_to(graph, node, rules); !reason.empty()) {
        leave(entry, reason);
      }
    }
  }

  bool supports_all() const { return std::ranges::all_of(entries_, &Entry::is_claimed); }

  std::vector<Nodes> parts() && {
    do {
      number_stages();
    } while (leave_bad_borders());
    std::map<int, Nodes> by_stage;
    std::set<int> useful;
    for (const Entry& entry : entries_) {
      if (!entry.is_claimed) continue;
      by_stage[entry.stage].push_back(entry.node);
      const auto is_result = [&](auto value) { return leaves_part(value, entry); };
      if (std::ranges::any_of(entry.writes, is_result)) useful.insert(entry.stage);
    }
    std::vector<Nodes> parts;
    for (const int stage : useful) parts.push_back(std::move(by_stage[stage]));
    return parts;
  }

 private:
  struct Entry {
    Ort::ConstNode node;
    Values reads;  ///< Without the constants.
    Values writes;
    bool is_claimed = true;

    /// The most times that a path to the node goes from hotloop to ONNX Runtime. The claimed nodes
    /// of one stage are a part.
    int stage = 0;

    bool shares_part_with(const Entry& other) const {
      return is_claimed && other.is_claimed && stage == other.stage;
    }
  };

  void leave(Entry& entry, const std::string& reason) {
    entry.is_claimed = false;
    rules_.report(fmt::format("{} \"{}\" is left to ONNX Runtime: {}",
                              printable(entry.node.GetOperatorType()),
                              printable(entry.node.GetName()), printable(reason)));
  }

  /// Null for an input of the graph, or a value from outside it.
  const Entry* writer_of(Ort::ConstValueInfo value) const {
    const auto found = writers_.find(value.GetName());
    return found != writers_.end() ? &entries_[found->second] : nullptr;
  }

  bool is_read_by(Ort::ConstValueInfo value, const auto& accepts) const {
    const auto found = readers_.find(value.GetName());
    return found != readers_.end() &&
           std::ranges::any_of(found->second, [&](size_t at) { return accepts(entries_[at]); });
  }

  bool leaves_part(Ort::ConstValueInfo value, const Entry& writer) const {
    return value.IsGraphOutput() ||
           is_read_by(value, [&](const Entry& reader) { return !reader.shares_part_with(writer); });
  }

  /// Whether a node of `member`'s part names the value as an input, and not only in a body.
  bool is_named_in_part(Ort::ConstValueInfo value, const Entry& member) const {
    const auto is_it = [&](auto input) { return input.GetName() == value.GetName(); };
    return is_read_by(value, [&](const Entry& reader) {
      return reader.shares_part_with(member) &&
             std::ranges::any_of(present(reader.node.GetInputs()), is_it);
    });
  }

  /// The entries are in topological order.
  void number_stages() {
    for (Entry& entry : entries_) {
      entry.stage = 0;
      for (const auto& value : entry.reads) {
        if (const Entry* writer = writer_of(value)) {
          const int hands_over = writer->is_claimed && !entry.is_claimed ? 1 : 0;
          entry.stage = std::max(entry.stage, writer->stage + hands_over);
        }
      }
    }
  }

  /// What keeps the node from being at the border of its part. Empty if nothing does.
  std::string objection_at_border(const Entry& entry) const {
    for (const auto& value : entry.reads) {
      const Entry* writer = writer_of(value);
      if (writer != nullptr && writer->shares_part_with(entry)) continue;
      if (!can_cross(value))
        return fmt::format("it takes \"{}\", which is no plain tensor", value.GetName());
      if (!rules_.passes_captures && !is_named_in_part(value, entry)) {
        return fmt::format("only a body reads \"{}\", which needs a later ONNX Runtime",
                           value.GetName());
      }
    }
    for (const auto& value : entry.writes) {
      if (!can_cross(value) && leaves_part(value, entry)) {
        return fmt::format("it gives \"{}\", which is no plain tensor", value.GetName());
      }
    }
    return {};
  }

  /// Returns whether it left any node, which moves the borders.
  bool leave_bad_borders() {
    bool has_left = false;
    for (Entry& entry : entries_) {
      const std::string reason = entry.is_claimed ? objection_at_border(entry) : "";
      if (reason.empty()) continue;
      leave(entry, reason);
      has_left = true;
    }
    return has_left;
  }

  const Rules& rules_;
  std::vector<Entry> entries_;
  std::unordered_map<std::string, size_t> writers_;
  std::unordered_map<std::string, std::vector<size_t>> readers_;
};

}  // namespace

std::vector<Nodes> find_parts(Ort::ConstGraph graph, const Rules& rules) {
  const Ort::ConstNode owner = graph.GetParentNode();
  if (owner != nullptr && !rules.has_parts_in_bodies) return {};
  Partitioner partitioner(graph, rules);
  if (owner != nullptr && partitioner.supports_all() &&
      !rules.skipped.contains(owner.GetOperatorType())) {
    return {};
  }
  return std::move(partitioner).parts();
}

}  // namespace hotloop::ort::plugin
