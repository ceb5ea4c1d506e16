// An explanation as data, and as a page that draws that data.
#include "base/json.hpp"

#include "hotloop/explanation.hpp"

namespace hotloop {
namespace {

constexpr std::string_view kPage =
#include "report.html.inc"
    ;

Json data_of(const Explanation& call) {
  Json verdict = Json::array();
  for (const auto& [kind, text] : call.verdict) verdict.push_back({{"kind", kind}, {"text", text}});
  Json waits = Json::array();
  for (const auto& [node, type, times] : call.waits) {
    waits.push_back({{"node", node}, {"operator", type}, {"times", times}});
  }
  Json kernels = Json::array();
  for (const Explanation::Kernel& kernel : call.kernels) {
    kernels.push_back({{"name", kernel.name},
                       {"nodes", kernel.nodes},
                       {"operands", kernel.operands},
                       {"float_reason", kernel.float_reason},
                       {"runs", kernel.runs},
                       {"seconds", kernel.seconds},
                       {"flops", kernel.flops},
                       {"bytes", kernel.bytes},
                       {"ceiling", kernel.ceiling},
                       {"share_of_ceiling", kernel.share_of_ceiling}});
  }
  return {{"verdict", verdict},
          {"device", call.device},
          {"device_reason", call.device_reason},
          {"inputs", call.inputs},
          {"nodes", call.nodes},
          {"first_call", call.first_call},
          {"kernels_compiled", call.kernels_compiled},
          {"call", call.call},
          {"parts",
           {{"host", call.host},
            {"copy_in", call.copy_in.seconds},
            {"compute", call.compute},
            {"copy_out", call.copy_out.seconds}}},
          {"bytes_in", call.copy_in.bytes},
          {"bytes_out", call.copy_out.bytes},
          {"waits", waits},
          {"weight_bytes", call.weight_bytes},
          {"activation_bytes", call.activation_bytes},
          {"bytes_per_second", call.bytes_per_second},
          {"flops_per_second", call.flops_per_second},
          {"batch_gain", call.batch_gain},
          {"kernels", kernels},
          {"latencies", call.latencies}};
}

}  // namespace

std::string Explanation::json() const { return json_text(data_of(*this), 2); }

std::string Explanation::html() const {
  // With no "<" in it, no name from the model can end the element that holds the data.
  std::string data;
  for (const char character : json_text(data_of(*this))) {
    data += character == '<' ? std::string_view("\\u003c") : std::string_view(&character, 1);
  }
  constexpr std::string_view kPlace = "@DATA@";
  return std::string(kPage).replace(kPage.find(kPlace), kPlace.size(), data);
}

}  // namespace hotloop
