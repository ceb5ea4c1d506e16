// How many of a tensor's first rows the rest of a model reads. Detectors suppress with no limit,
// and then keep the best hundred boxes, so most of that work can be left undone.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "onnx/plan.hpp"

namespace hotloop::onnx {

class RowDemand {
 public:
  /// The integers in a slot, if it is a constant.
  using Constants = std::function<std::optional<std::vector<int64_t>>(Slot)>;

  RowDemand(const Plan& plan, Constants constants);

  /// No result changes if the tensor loses the rows after this many. It is INT64_MAX if unknown.
  int64_t of(Slot slot) const { return of(slot, 0); }

 private:
  void index(const Block& block, const Operation* owner);
  int64_t of(Slot slot, int depth) const;
  int64_t through(const Operation& user, int depth) const;
  int64_t through_slice(const Operation& user, int depth) const;

  /// A list that older opsets give as an attribute. `fallback` stands for one that is left out.
  std::optional<std::vector<int64_t>> list(const Operation& user, std::string_view name,
                                           size_t input, std::vector<int64_t> fallback) const;

  Constants constants_;
  std::unordered_multimap<Slot, const Operation*> first_inputs_;

  /// The slots that a branch's output becomes. kNoSlot marks any other use.
  std::unordered_multimap<Slot, Slot> handed_on_;
};

}  // namespace hotloop::onnx
