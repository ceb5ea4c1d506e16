#include "ort/plugin/provider.hpp"

#include <algorithm>
#include <functional>
#include <iterator>
#include <sstream>

#include "ort/plugin/gpu_memory.hpp"
#include "ort/plugin/translate.hpp"

namespace hotloop::ort::plugin {
namespace {

// The first releases that do what these members of Rules say.
constexpr int kFirstToPassCaptures = 27;
constexpr int kFirstWithPartsInBodies = 25;

/// The provider's options, which ONNX Runtime keeps among the session's under a prefix.
Settings settings_of(const OrtSessionOptions& options) {
  constexpr std::string_view kPrefix = "ep.hotloopexecutionprovider.";
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(&options, &entries));
  Settings settings;
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key.starts_with(kPrefix)) settings[key.substr(kPrefix.size())] = value;
  }
  return settings;
}

/// Whether the options hand layers out among providers. Each is then shown only its share.
bool assigns_layers(Ort::ConstSessionOptions options) {
  return options.HasConfigEntry("session.layer_assignment_settings") ||
         options.HasConfigEntry("session.name_based_layer_assignment");
}

Precision precision_named(std::string_view name) {
  if (name == "tf32") return Precision::TF32;
  if (name == "fp32") return Precision::FP32;
  if (name == "fp16") return Precision::FP16;
  refuse(Code::InvalidArgument, "precision is \"{}\"; use tf32, fp32 or fp16", name);
}

Placement placement_of(std::optional<int> gpu, const Settings& settings) {
  Placement placement{.memory = gpu, .cuda = {gpu.value_or(0)}};
  int threads = 0;
  std::optional<Precision> precision;
  for (const auto& [key, value] : settings) {
    placement.cuda.set(key, value);
    if (key == "threads") threads = parse_count(key, value);
    if (key == "precision") precision = precision_named(value);
  }
  placement.options =
      gpu ? placement.cuda.session_options(threads) : Options{.device = "cpu", .threads = threads};
  placement.options.precision = precision.value_or(placement.options.precision);
  return placement;
}

std::set<std::string> words_in(std::string list) {
  std::ranges::replace(list, ',', ' ');
  std::istringstream words(list);
  return {std::istream_iterator<std::string>(words), {}};
}

Provider& self_of(OrtEp* base) { return *static_cast<Provider*>(base); }

}  // namespace

Provider::Provider(std::optional<int> gpu, const OrtSessionOptions& options,
                   const OrtLogger& logger, int release)
    : OrtEp{kApiVersion} {
  Settings settings = settings_of(options);
  placement_ = placement_of(gpu, settings);
  rules_ = {words_in(settings["skip_operators"]), release >= kFirstToPassCaptures,
            release >= kFirstWithPartsInBodies,
            [log = Ort::Logger(&logger)](const std::string& text) {
              log.LogMessage(ORT_LOGGING_LEVEL_INFO, "hotloop", 0, "", text.c_str());
            }};

  GetName = [](const OrtEp* /*self*/) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return status_of([&] { self_of(self).claim(Ort::ConstGraph(graph), *claims); });
  };
  Compile = [](OrtEp* base, const OrtGraph** graphs, const OrtNode** nodes, size_t count,
               OrtNodeComputeInfo** parts, OrtNode** /*contexts*/) noexcept {
    return status_of([&] {
      const Provider& self = self_of(base);
      Weights weights(count != 0 ? Ort::ConstGraph(graphs[0]).GetModelPath() : "");
      for (size_t i = 0; i < count; ++i) {
        const onnx::Model model =
            self.model_for(Ort::ConstGraph(graphs[i]), Ort::ConstNode(nodes[i]), weights);
        parts[i] = new Part(model, self.placement_);
      }
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp* /*self*/, OrtNodeComputeInfo** parts, size_t count) noexcept {
    for (OrtNodeComputeInfo* part : std::span(parts, count)) delete static_cast<Part*>(part);
  };
  if (!gpu || assigns_layers(Ort::ConstSessionOptions(&options))) return;
  OnRunStart = [](OrtEp* self, const OrtRunOptions* /*options*/) noexcept -> OrtStatus* {
    if (self_of(self).has_whole_model_) begin_deferring();
    return nullptr;
  };
  OnRunEnd = [](OrtEp* /*self*/, const OrtRunOptions* /*options*/, bool /*waits*/) noexcept {
    return status_of(end_deferring);
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo& claims) {
  const std::vector<Nodes> parts = find_parts(graph, rules_);
  for (const Nodes& part : parts) {
    const std::vector<const OrtNode*> nodes(part.begin(), part.end());
    const OrtNodeFusionOptions fusion{kApiVersion, /*drop_constant_initializers=*/true};
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(&claims, nodes.data(),
                                                                        nodes.size(), &fusion));
  }
  shapes_.clear();
  if (graph.GetParentNode() != nullptr) return;
  for (const Ort::ConstValueInfo& input : graph.GetInputs()) {
    if (input.IsRequiredGraphInput()) shapes_[input.GetName()] = declared_shape(input);
  }
  has_whole_model_ = parts.size() == 1 && parts[0].size() == graph.GetNodes().size();
}

onnx::Model Provider::model_for(Ort::ConstGraph graph, Ort::ConstNode fused,
                                Weights& weights) const {
  onnx::Model model = model_of(graph, graph.GetNodes(), fused.GetInputs(), fused.GetOutputs(),
                               std::bind_front(&Weights::keep, &weights));
  if (model.graph.inputs.size() != fused.GetInputs().size()) {
    refuse(Code::Fail,
           "ONNX Runtime passes a constant or a repeated input to \"{}\"; please report this",
           fused.GetName());
  }
  for (TensorInfo& input : model.graph.inputs) {
    if (const auto found = shapes_.find(input.name); found != shapes_.end()) {
      input.shape = found->second;
    }
  }
  return model;
}

}  // namespace hotloop::ort::plugin
