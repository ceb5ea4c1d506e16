#include "ir/suppress.hpp"

#include <algorithm>
#include <functional>
#include <vector>

#include "base/interrupt.hpp"
#include "ir/boxes.hpp"

namespace hotloop::ir {
namespace {

using boxes::Box;
using boxes::Candidate;

std::vector<Candidate> candidates_in(std::span<const float> scores, std::optional<float> least) {
  // As a rule very few pass, so runs are first looked through with vector instructions.
  constexpr size_t kRun = 64;
  std::vector<Candidate> candidates;
  const float bar = least.value_or(0);
  for (size_t start = 0; start < scores.size(); start += kRun) {
    const size_t end = std::min(start + kRun, scores.size());
    int passing = least ? 0 : 1;
#pragma omp simd reduction(| : passing)
    for (size_t box = start; box < end; ++box) passing |= scores[box] > bar ? 1 : 0;
    for (size_t box = start; passing != 0 && box < end; ++box) {
      if (!least || scores[box] > bar) candidates.push_back(boxes::candidate(scores[box], box));
    }
  }
  return candidates;
}

}  // namespace

void suppress_boxes(std::span<int64_t> kept, const float* corners, std::span<const float> scores,
                    float overlap, std::optional<float> least) {
  std::vector<Candidate> heap = candidates_in(scores, least);
  std::ranges::make_heap(heap, std::greater());
  std::ranges::fill(kept, -1);
  std::vector<Box> chosen;
  for (; !heap.empty() && chosen.size() < kept.size(); heap.pop_back()) {
    allow_interrupt();
    std::ranges::pop_heap(heap, std::greater());
    const int64_t number = boxes::box_of(heap.back());
    const float* at = corners + 4 * number;
    const Box box{at[0], at[1], at[2], at[3]};
    const auto suppresses = [&](const Box& other) { return boxes::overlap(box, other, overlap); };
    if (std::ranges::any_of(chosen, suppresses)) continue;
    kept[chosen.size()] = number;
    chosen.push_back(box);
  }
}

}  // namespace hotloop::ir
