// An explanation for a terminal.
#include <algorithm>
#include <sstream>

#include "base/median.hpp"
#include "base/units.hpp"
#include "hotloop/explanation.hpp"
#include "program/costs.hpp"

namespace hotloop {
namespace {

constexpr size_t kColumns = 100;

std::string wrapped(const std::string& paragraph) {
  std::string text;
  size_t column = 0;
  std::istringstream words(paragraph);
  for (std::string word; words >> word; column += 1 + word.size()) {
    if (column + word.size() > kColumns) column = 0;
    text += (text.empty() ? "" : column == 0 ? "\n" : " ") + word;
  }
  return text + "\n";
}

std::string row(std::string_view label, const std::string& value) {
  return fmt::format("{:<12}{}\n", label, value);
}

std::string parts_of(const Explanation& call) {
  const auto part = [&](const char* label, double seconds, const std::string& note) {
    return fmt::format("  {:<10}{:>9} {:>4}  {}\n", label, duration(seconds),
                       percent(seconds / call.call), note);
  };
  int64_t runs = 0;
  for (const Explanation::Kernel& kernel : call.kernels) runs += kernel.runs;
  std::string text = part("host", call.host, "checks and look-ups");
  if (call.device != "cpu")
    text += part("copy in", call.copy_in.seconds, byte_size(call.copy_in.bytes));
  text += part("compute", call.compute, counted(runs, "kernel run"));
  if (call.device != "cpu")
    text += part("copy out", call.copy_out.seconds, byte_size(call.copy_out.bytes));
  return text;
}

std::string table_of(std::vector<Explanation::Kernel> kernels) {
  std::ranges::stable_sort(kernels, std::greater(), &Explanation::Kernel::seconds);
  constexpr std::string_view kRow = "{:>10} {:>5}  {:>4} {:<11} {:<12} {:<23} {}\n";
  std::string text =
      fmt::format(kRow, "time", "runs", "of", "ceiling", "kernel", "operands", "nodes");
  for (const Explanation::Kernel& kernel : kernels) {
    text +=
        fmt::format(kRow, duration(kernel.seconds), kernel.runs, percent(kernel.share_of_ceiling),
                    kernel.ceiling, kernel.name, kernel.operands, summary_of(kernel.nodes));
    if (!kernel.float_reason.empty())
      text += fmt::format("{:>18}in floats, because {}\n", "", kernel.float_reason);
  }
  return text;
}

}  // namespace

std::string Explanation::text() const {
  std::string text;
  for (const Finding& finding : verdict) text += wrapped(finding.text);
  text += "\n" + row("device", fmt::format("{}, because {}", device, device_reason));
  for (const std::string& input : inputs) text += row("input", input);
  text += row("program", fmt::format("{} in, {} out", counted(nodes, "ONNX node"),
                                     counted(std::ssize(kernels), "kernel")));
  text += row("memory", fmt::format("{} of weights, {} of activations", byte_size(weight_bytes),
                                    byte_size(activation_bytes)));
  text += row("ceilings", fmt::format("{}, {}", quantity(bytes_per_second, "B/s"),
                                      quantity(flops_per_second, "FLOP/s")));
  text += row("first call", duration(first_call));
  text += row("warm call", fmt::format("{}, p99 {}, over {}", duration(call),
                                       duration(quantile_of(latencies, 0.99)),
                                       counted(std::ssize(latencies), "call")));
  text += parts_of(*this);
  for (const Wait& wait : waits) {
    text += row("wait", fmt::format("at \"{}\" ({}), {}", wait.node, wait.operator_type,
                                    counted(wait.times, "time")));
  }
  return text + "\n" + table_of(kernels);
}

}  // namespace hotloop
