#include "onnx/chain.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/fail.hpp"

namespace hotloop::onnx {
namespace {

void tag_calls(std::vector<Attribute>& attributes, const std::string& tag);

/// Two models may give one name to different functions, so each gets overloads of its own.
void tag_calls(Graph& graph, const std::string& tag) {
  for (Node& node : graph.nodes) {
    node.overload += tag;
    tag_calls(node.attributes, tag);
  }
}

void tag_calls(std::vector<Attribute>& attributes, const std::string& tag) {
  for (Attribute& attribute : attributes) {
    if (auto* body = std::get_if<std::shared_ptr<const Graph>>(&attribute.value)) {
      Graph copy = **body;
      tag_calls(copy, tag);
      *body = std::make_shared<const Graph>(std::move(copy));
    }
  }
}

std::string names_of(const std::vector<TensorInfo>& ports) {
  std::vector<std::string> names;
  for (const TensorInfo& port : ports) names.push_back(fmt::format("\"{}\"", port.name));
  return fmt::format("[{}]", fmt::join(names, ", "));
}

bool has(const std::vector<TensorInfo>& ports, const std::string& name) {
  return std::ranges::count(ports, name, &TensorInfo::name) > 0;
}

class Chain {
 public:
  void append(Model model, const Links& given) {
    const std::string stage = fmt::format("model {}", ++stages_);
    Graph& body = model.graph;
    std::set<std::string_view> initialized;
    for (const auto& [name, tensor] : body.initializers) initialized.insert(name);
    std::erase_if(body.inputs, [&](const auto& input) { return initialized.contains(input.name); });

    Node call{.name = stage, .type = stage, .domain = "hotloop"};
    const Links links = given.empty() && stages_ > 1 ? guessed_links(body.inputs) : given;
    for (const auto& [input, output] : links) {
      if (has(body.inputs, input)) continue;
      fail<InputError>("{} has no input \"{}\" to link; it takes {}", stage, input,
                       names_of(body.inputs));
    }
    for (const TensorInfo& input : body.inputs) {
      const auto link = links.find(input.name);
      call.inputs.push_back(link != links.end() ? linked(input, link->second) : exposed(input));
    }
    for (const TensorInfo& output : body.outputs) {
      call.outputs.push_back(fmt::format("{} output {}", stage, call.outputs.size()));
      std::erase_if(outputs_, [&](const Output& other) { return other.info.name == output.name; });
      outputs_.push_back({output, call.outputs.back()});
    }
    latest_ = body.outputs;
    whole_.graph.nodes.push_back(std::move(call));
    adopt(std::move(model), stage);
  }

  Model finish() && {
    for (const auto& [info, value, is_linked] : outputs_) {
      if (is_linked) continue;
      whole_.graph.outputs.push_back(info);
      whole_.graph.outputs.back().name = value;
      whole_.output_names.push_back(info.name);
    }
    return std::move(whole_);
  }

 private:
  struct Output {
    TensorInfo info;
    std::string value;  ///< Its name in the main graph.
    bool is_linked = false;
  };

  std::vector<TensorInfo> offered() const {
    std::vector<TensorInfo> infos;
    for (const Output& output : outputs_) infos.push_back(output.info);
    return infos;
  }

  Links guessed_links(const std::vector<TensorInfo>& inputs) const {
    Links links;
    for (const TensorInfo& input : inputs) {
      if (has(offered(), input.name)) links[input.name] = input.name;
    }
    if (!links.empty()) return links;
    if (inputs.size() != latest_.size()) {
      fail<InputError>(
          "model {} takes {} and the one before gives {}, which match by neither name nor "
          "position; give links from its inputs to earlier outputs",
          stages_, names_of(inputs), names_of(latest_));
    }
    for (size_t i = 0; i < inputs.size(); ++i) links[inputs[i].name] = latest_[i].name;
    return links;
  }

  void require_alike(const TensorInfo& input, const TensorInfo& source) const {
    const auto type = [](const TensorInfo& info) {
      return fmt::format("{}{}", info.is_sequence ? "a sequence of " : "",
                         info.strings.empty() ? name_of(info.dtype) : "string");
    };
    if (type(input) == type(source)) return;
    fail<InputError>(
        R"(input "{}" of model {} is {}, but "{}" is {}; link another, or add a Cast to a model)",
        input.name, stages_, type(input), source.name, type(source));
  }

  std::string linked(const TensorInfo& input, const std::string& name) {
    const auto output =
        std::ranges::find_if(outputs_, [&](const Output& each) { return each.info.name == name; });
    if (output == outputs_.end()) {
      fail<InputError>("no model before model {} has the output \"{}\"; they give {}", stages_,
                       name, names_of(offered()));
    }
    require_alike(input, output->info);
    output->is_linked = true;
    return output->value;
  }

  /// Models that name an input alike share it.
  std::string exposed(const TensorInfo& input) {
    std::vector<TensorInfo>& inputs = whole_.graph.inputs;
    const auto known = std::ranges::find(inputs, input.name, &TensorInfo::name);
    if (known != inputs.end()) {
      require_alike(input, *known);
    } else {
      inputs.push_back(input);
    }
    return input.name;
  }

  void adopt(Model model, const std::string& stage) {
    tag_calls(model.graph, stage);
    for (Function& function : model.functions) {
      function.overload += stage;
      tag_calls(function.body, stage);
      tag_calls(function.defaults, stage);
      whole_.functions.push_back(std::move(function));
    }
    whole_.functions.push_back(
        {.name = stage, .domain = "hotloop", .body = std::move(model.graph)});
    whole_.unsupported.insert(whole_.unsupported.end(), model.unsupported.begin(),
                              model.unsupported.end());
    whole_.metadata = std::move(model.metadata);
  }

  Model whole_;
  size_t stages_ = 0;
  std::vector<Output> outputs_;     ///< A later one hides an earlier one of its name.
  std::vector<TensorInfo> latest_;  ///< The outputs of the model before.
};

}  // namespace

Model chain(std::vector<Model> models, std::span<const Links> links) {
  if (models.empty()) fail<InputError>("the chain has no models; give at least one");
  if (!links.empty() && links.size() != models.size() - 1) {
    fail<InputError>("there are {} maps of links for {} models; give one for each after the first",
                     links.size(), models.size());
  }
  Chain chain;
  for (size_t i = 0; i < models.size(); ++i) {
    chain.append(std::move(models[i]), i == 0 || links.empty() ? Links() : links[i - 1]);
  }
  return std::move(chain).finish();
}

}  // namespace hotloop::onnx
