#include "cli/serve/routes.hpp"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "cli/serve/protocol.hpp"

namespace hotloop::cli::serving {
namespace {

/// The parts of a path, with escapes such as %20 undone.
std::vector<std::string> segments_of(std::string_view target) {
  std::vector<std::string> segments;
  const std::string_view path = target.substr(0, target.find('?'));
  if (!path.starts_with('/')) return segments;
  for (size_t at = 0; at < path.size(); ++at) {
    const char* digits = path.data() + at + 1;
    uint8_t byte = 0;
    if (path[at] == '/') {
      if (at + 1 < path.size()) segments.emplace_back();
    } else if (path[at] == '%' && at + 2 < path.size() &&
               std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      segments.back() += static_cast<char>(byte);
      at += 2;
    } else {
      segments.back() += path[at];
    }
  }
  return segments;
}

/// Its time does not tell how much of a guess was right.
bool is_secret(std::string_view guess, std::string_view secret) {
  size_t differences = guess.size() ^ secret.size();
  for (size_t i = 0; i < guess.size(); ++i) {
    differences |= static_cast<uint8_t>(guess[i] ^ secret[i % secret.size()]);
  }
  return differences == 0;
}

Reply json_reply(const Json& json) { return {.body = json_text(json)}; }

void respond_with(const Respond& respond, const Reply& reply) {
  respond([reply] { return reply; }, reply.body.size());
}

}  // namespace

Routes::Target Routes::target_of(const Request& request) {
  using Path = std::vector<std::string>;
  static const std::map<Path, Route> kOfServer = {{{"v2"}, Route::Server},
                                                  {{"v2", "health", "live"}, Route::Live},
                                                  {{"v2", "health", "ready"}, Route::Ready},
                                                  {{"metrics"}, Route::Metrics}};
  static const std::map<Path, Route> kOfModel = {{{}, Route::Metadata},
                                                 {{"ready"}, Route::ModelReady},
                                                 {{"config"}, Route::Config},
                                                 {{"stats"}, Route::Statistics},
                                                 {{"infer"}, Route::Infer}};
  const Path path = segments_of(request.target);
  if (kOfServer.contains(path)) return {kOfServer.at(path)};
  if (path.size() < 3 || path[0] != "v2" || path[1] != "models") return {};
  const bool has_version = path.size() >= 5 && path[3] == "versions";
  const Path rest(path.begin() + (has_version ? 5 : 3), path.end());
  if (!kOfModel.contains(rest)) return {};
  return {kOfModel.at(rest), path[2], has_version ? path[4] : std::string(kVersion)};
}

bool Routes::is_authorised(const Request& request) const {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string given(request.header("Authorization"));
  return token_.empty() || (strncasecmp(given.c_str(), kScheme.data(), kScheme.size()) == 0 &&
                            is_secret(given.substr(kScheme.size()), token_));
}

std::optional<Reply> Routes::screen(const Request& head) {
  const Target target = target_of(head);
  if (target.route != Route::Live && target.route != Route::Ready && !is_authorised(head)) {
    Reply reply = refusal(HttpStatus::Unauthorized,
                          "send the server's token, as Authorization: Bearer TOKEN");
    reply.headers.emplace_back("WWW-Authenticate", "Bearer");
    return reply;
  }
  if (target.route == Route::None) {
    return refusal(HttpStatus::NotFound, "there is no route " + in_quotes(head.target));
  }
  if (target.route >= Route::Metadata && !models_.contains(target.model)) {
    return refusal(HttpStatus::NotFound, "there is no model " + in_quotes(target.model));
  }
  if (target.route >= Route::Metadata && target.version != kVersion) {
    return refusal(HttpStatus::NotFound, fmt::format("a model has only the version {}", kVersion));
  }
  const std::string method = target.route == Route::Infer ? "POST" : "GET";
  if ((head.method == "HEAD" ? "GET" : head.method) != method) {
    Reply reply = refusal(HttpStatus::MethodNotAllowed, "this route takes " + method);
    reply.headers.emplace_back("Allow", method);
    return reply;
  }
  if (const auto encoding = head.header("Content-Encoding");
      !encoding.empty() && encoding != "identity") {
    return refusal(HttpStatus::UnsupportedMediaType,
                   "hotloop takes no compressed body; send it as it is");
  }
  return std::nullopt;
}

size_t Routes::start_of_numbers(const Request& head) { return stated_json_bytes(head).value_or(0); }

void Routes::answer(const Request& request, const Respond& respond) {
  const Target target = target_of(request);
  if (target.route == Route::Infer) return infer(*models_.find(target.model), request, respond);
  respond_with(respond, look_up(target));
}

Reply Routes::refusal(HttpStatus status, std::string_view reason) {
  constexpr size_t kLongestReason = 4096;
  const std::lock_guard lock(mutex_);
  ++refusals_[status];
  return {status, json_text({{"error", reason.substr(0, kLongestReason)}})};
}

Reply Routes::look_up(const Target& target) {
  const auto model = [&]() -> ServedModel& { return models_.at(target.model); };
  switch (target.route) {
    case Route::Live: return json_reply({{"live", true}});
    case Route::Ready:
      return readiness(std::ranges::all_of(
          models_, [](const auto& entry) { return entry.second.is_ready.load(); }));
    case Route::Metrics: return metrics();
    case Route::Metadata: return json_reply(model_metadata(target.model, model().session));
    case Route::ModelReady: return readiness(model().is_ready);
    case Route::Config: return json_reply(model_config(target.model, model().session));
    case Route::Statistics: return json_reply(model_statistics(target.model, model().metrics()));
    default:
      return json_reply(
          {{"name", "hotloop"},
           {"version", HOTLOOP_VERSION},
           {"extensions", {"binary_tensor_data", "model_configuration", "statistics"}}});
  }
}

Reply Routes::readiness(bool is_ready) {
  // The protocol says "not ready" with a 4xx.
  return is_ready ? json_reply({{"ready", true}})
                  : refusal(HttpStatus::BadRequest, "a model is still warming up");
}

Reply Routes::metrics() {
  std::map<std::string, ModelMetrics> all;
  for (const auto& [name, model] : models_) all.emplace(name, model.metrics());
  const std::lock_guard lock(mutex_);
  return {HttpStatus::Ok, prometheus_text(all, refusals_),
          "text/plain; version=0.0.4; charset=utf-8"};
}

void Routes::infer(Models::value_type& model, const Request& request, const Respond& respond) {
  ServedModel& served = model.second;
  served.count_request();
  const auto fail = [this, &served, respond] { respond_with(respond, failure(served)); };
  try {
    Inference inference = read_inference(request, served.session, deepest_json_);
    const auto succeed = [&model, respond, form = std::move(inference.form)](NamedTensors results) {
      size_t bytes = 0;
      for (const auto& [name, result] : results) bytes += result.bytes();
      const auto make = [&model, form, results = std::move(results)] {
        return inference_reply(model.first, model.second.session, form, results);
      };
      respond(make, bytes);
    };
    if (served.submit({std::move(inference.feed), succeed, fail})) return;
  } catch (const std::exception&) {
    return fail();
  }
  served.count_error();
  Reply busy = refusal(HttpStatus::Unavailable,
                       "the model's queue is full; try again, or raise --max-queue");
  busy.headers.emplace_back("Retry-After", "1");
  respond_with(respond, busy);
}

Reply Routes::failure(ServedModel& model) {
  model.count_error();
  try {
    throw;
  } catch (const InputError& error) {
    return refusal(HttpStatus::BadRequest, error.what());
  } catch (const ModelError& error) {
    return refusal(HttpStatus::BadRequest, error.what());
  } catch (const UnsupportedError& error) {
    return refusal(HttpStatus::BadRequest, error.what());
  } catch (const std::exception& error) {
    fmt::print(stderr, "hotloop: a request failed: {}\n", json_text(error.what()));
    return refusal(HttpStatus::InternalError, error.what());
  }
}

}  // namespace hotloop::cli::serving
