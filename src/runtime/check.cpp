#include "runtime/check.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "base/dtype.hpp"
#include "ir/evaluate.hpp"
#include "ir/scalar_types.hpp"
#include "runtime/engine.hpp"
#include "runtime/feed.hpp"

namespace hotloop::runtime {
namespace {

using Helds = std::vector<Held>;
using Positions = std::vector<size_t>;  ///< Of operations in the main block, in order.

class Evaluated final : public Executable {
 public:
  explicit Evaluated(ir::Graph graph) : graph_(std::move(graph)) {}

  std::vector<Tensor> run(const Call& call) override {
    return ir::evaluate(graph_.outputs, call.inputs, call.symbols);
  }

 private:
  ir::Graph graph_;
};

double error_of(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) return INFINITY;
  if (actual.count() == 0 || std::memcmp(actual.data(), expected.data(), actual.bytes()) == 0)
    return 0;
  if (is_narrow(actual.dtype())) return INFINITY;
  double difference = 0;
  double norm = 0;
  ir::with_type(actual.dtype(), [&]<class T>(T /*zero*/) {
    const std::span<T> all = actual.elements<T>();
    for (size_t i = 0; i < all.size(); ++i) {
      const auto one = scalar::cast<double>(all[i]);
      const auto other = scalar::cast<double>(static_cast<const T*>(expected.data())[i]);
      if (std::isfinite(other)) norm += other * other;
      if (one == other || (std::isnan(one) && std::isnan(other))) continue;
      difference += std::isnan(one - other) ? INFINITY : (one - other) * (one - other);
    }
  });
  return std::sqrt(norm > 0 ? difference / norm : difference);
}

double error_of(const Held& actual, const Held& expected) {
  const auto ones = tensors_in(actual.datum);
  const auto others = tensors_in(expected.datum);
  double error = ones.size() == others.size() ? 0 : INFINITY;
  for (size_t i = 0; i < std::min(ones.size(), others.size()); ++i) {
    error = std::max(error, error_of(ones[i], others[i]));
  }
  return error;
}

class Checker {
 public:
  Checker(const onnx::Model& model, const Options& options, const NamedTensors& feed)
      : plan_(onnx::make_plan(model)), options_(options), feed_(feed) {}

  Comparison compare(double tolerance) {
    Comparison result;
    const Helds actual = run(plan_, false);
    const Helds expected = run(plan_, true);
    for (size_t i = 0; i < actual.size(); ++i) {
      result.errors.push_back(error_of(actual[i], expected[i]));
    }
    const auto worst = std::ranges::max_element(result.errors);
    if (worst != result.errors.end() && *worst > tolerance) {
      result.parting = bisect(plan_.main.outputs[worst - result.errors.begin()], *worst, tolerance);
    }
    return result;
  }

 private:
  Helds run(const onnx::Plan& plan, bool evaluated) const {
    const auto evaluate = [](ir::Graph graph) {
      return std::make_unique<Evaluated>(std::move(graph));
    };
    Counters counters{};
    Engine engine(plan, open_device(evaluated ? Options{"cpu"} : options_, counters), counters,
                  evaluated ? evaluate : ProgramCache::Compiler());
    Entropy entropy(plan);
    return engine.run(frame_for(plan, feed_), entropy);
  }

  /// The operations that these values need.
  Positions sources_of(const std::vector<onnx::Slot>& slots) const {
    std::set<onnx::Slot> needed(slots.begin(), slots.end());
    Positions sources;
    for (size_t position = plan_.main.operations.size(); position-- > 0;) {
      const onnx::Operation& operation = plan_.main.operations[position];
      const auto is_needed = [&](onnx::Slot slot) { return needed.contains(slot); };
      if (std::ranges::none_of(operation.outputs, is_needed)) continue;
      needed.insert(operation.reads.begin(), operation.reads.end());
      sources.push_back(position);
    }
    std::ranges::reverse(sources);
    return sources;
  }

  std::vector<onnx::Slot> outputs_of(size_t position) const {
    std::vector<onnx::Slot> slots = plan_.main.operations[position].outputs;
    std::erase(slots, onnx::kNoSlot);
    return slots;
  }

  /// The model, ended at these values.
  onnx::Plan cut_at(const std::vector<onnx::Slot>& slots) const {
    onnx::Plan plan = plan_;
    plan.main.outputs = slots;
    plan.main.operations.clear();
    for (const size_t position : sources_of(slots)) {
      plan.main.operations.push_back(plan_.main.operations[position]);
    }
    return plan;
  }

  /// Only one node at a time becomes an output on the device, so all before it fuse as they did.
  std::optional<Comparison::Parting> bisect(onnx::Slot wrong, double error,
                                            double tolerance) const {
    Positions suspects = sources_of({wrong});
    if (suspects.empty()) return std::nullopt;
    std::vector<onnx::Slot> all;
    for (const size_t position : suspects) {
      std::ranges::copy(outputs_of(position), std::back_inserter(all));
    }
    const Helds expected = run(cut_at(all), true);

    while (suspects.size() > 1) {
      const std::vector<onnx::Slot> probed = outputs_of(suspects[(suspects.size() - 1) / 2]);
      const Helds actual = run(cut_at(probed), false);
      double worst = 0;
      for (size_t i = 0; i < probed.size(); ++i) {
        const auto place = std::ranges::find(all, probed[i]) - all.begin();
        worst = std::max(worst, error_of(actual[i], expected[place]));
      }
      const bool is_wrong = worst > tolerance;
      if (is_wrong) error = worst;
      const Positions sources = sources_of(probed);
      std::erase_if(suspects, [&](size_t position) {
        return std::ranges::binary_search(sources, position) != is_wrong;
      });
    }
    const onnx::Node& node = plan_.main.operations[suspects[0]].node;
    return Comparison::Parting{node.name, node.type, error};
  }

  const onnx::Plan plan_;
  const Options& options_;
  const NamedTensors& feed_;
};

}  // namespace

Comparison compare_with_evaluator(const onnx::Model& model, const Options& options,
                                  const NamedTensors& feed, double tolerance) {
  return Checker(model, options, feed).compare(tolerance);
}

}  // namespace hotloop::runtime
