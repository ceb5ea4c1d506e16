// `hotloop serve`: loads the models, listens, warms them up, and waits for SIGTERM.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/environment.hpp"
#include "base/fail.hpp"
#include "base/printable.hpp"
#include "cli/commands.hpp"
#include "cli/feed.hpp"
#include "cli/serve/protocol.hpp"
#include "cli/serve/routes.hpp"

namespace hotloop::cli {
namespace {

constexpr const char* kTokenVariable = "HOTLOOP_SERVE_TOKEN";
constexpr size_t kLargestWarmBatch = 64;

void load(serving::Models& models, const std::string& given, const Arguments& arguments) {
  const size_t equals = given.find('=');
  std::error_code ignored;
  const bool is_named = equals != std::string::npos && !std::filesystem::exists(given, ignored);
  const std::string name =
      is_named ? given.substr(0, equals) : std::filesystem::path(given).stem().string();
  if (models.contains(name)) {
    fail<InputError>("two models are named \"{}\"; name one with NAME=FILE", name);
  }
  if (is_named && (name.empty() || name.find('/') != std::string::npos)) {
    fail<InputError>("\"{}\" is neither a file, nor NAME=FILE with a name that has no slash",
                     given);
  }
  Arguments own = arguments;
  own.model = is_named ? given.substr(equals + 1) : given;
  Session session = open_session(own);
  serving::check_servable(session);
  models.try_emplace(name, std::move(session), arguments.server.longest_queue);
}

/// Each model's own --shape options. INPUT=SIZES is for every model that has the input, and
/// MODEL:INPUT=SIZES for one.
std::map<std::string, std::vector<std::string>> shapes_by_model(
    const serving::Models& models, const std::vector<std::string>& shapes) {
  std::map<std::string, std::vector<std::string>> shares;
  for (const std::string& shape : shapes) {
    bool is_used = false;
    for (const auto& [name, model] : models) {
      for (const TensorInfo& input : model.session.inputs()) {
        const std::string_view wanted = std::string_view(shape).substr(0, shape.rfind('='));
        if (wanted != input.name && wanted != name + ":" + input.name) continue;
        shares[name].push_back(input.name + shape.substr(wanted.size()));
        is_used = true;
      }
    }
    if (!is_used)
      fail<InputError>("--shape {} names no input of any model; write INPUT=1x3x224x224", shape);
  }
  return shares;
}

/// On a GPU, larger batches may need other kernels, and no client should wait for the compiler.
void warm_up(Session& session, const std::vector<std::string>& shapes) {
  Arguments arguments;
  arguments.shapes = shapes;
  const NamedTensors feed = call_with_made_up_inputs(session, arguments).feed;
  const size_t largest = session.device() == "cpu" ? 2 : kLargestWarmBatch;
  for (size_t count = 2; count <= largest && session.can_batch(feed, count); count *= 2) {
    session.run_many(std::vector(count, feed));
  }
}

}  // namespace

void serve(const Arguments& arguments) {
  const ServerArguments& settings = arguments.server;
  serving::Models models;
  for (const std::string& given : settings.models) load(models, given, arguments);
  const auto shapes = shapes_by_model(models, arguments.shapes);
  for (auto& [name, model] : models) model.is_ready = !shapes.contains(name);

  const std::string token = environment(kTokenVariable);
  if (std::ranges::any_of(token, [](unsigned char character) { return character <= ' '; })) {
    fail<InputError>("{} has a space or a line break in it, which no client can send",
                     kTokenVariable);
  }
  serving::Routes routes(models, token, settings.deepest_json);
  const bool is_all_on_gpus = std::ranges::none_of(
      models, [](const auto& entry) { return entry.second.session.device() == "cpu"; });
  serving::HttpServer server(settings.host, settings.port,
                             {settings.body_bytes, settings.request_seconds, is_all_on_gpus},
                             routes);
  if (token.empty() && !server.is_on_loopback()) {
    fmt::print(stderr, "hotloop: warning: anyone who can reach {} can run the models; set {}\n",
               server.url(), kTokenVariable);
  }
  fmt::print(stderr, "hotloop: listening on {}\n", server.url());
  for (auto& [name, model] : models) {
    if (!model.is_ready) warm_up(model.session, shapes.at(name));
    model.is_ready = true;
    fmt::print(stderr, "hotloop: {} is ready on {}\n", printable(name), model.session.device());
  }
  server.wait();
}

}  // namespace hotloop::cli
