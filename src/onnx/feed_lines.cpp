#include "onnx/feed_lines.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/printable.hpp"
#include "onnx/model.hpp"

namespace hotloop::onnx {

std::vector<std::string> feed_lines(const NamedTensors& feed) {
  std::vector<std::string> lines;
  for (const auto& input : feed) {
    const auto shares_line = [&](const auto& other) {
      return &other == &input ||
             (input.first.starts_with("past") && other.first.starts_with("past") &&
              input.second.dtype() == other.second.dtype() &&
              input.second.shape() == other.second.shape());
    };
    if (&*std::ranges::find_if(feed, shares_line) != &input) continue;
    const auto others = std::ranges::count_if(feed, shares_line) - 1;
    lines.push_back(fmt::format("{}{}: {}", printable(input.first),
                                others > 0 ? fmt::format(" and {} more", others) : "",
                                describe(input.second)));
  }
  return lines;
}

}  // namespace hotloop::onnx
