// Which request gets which reply, and who may ask.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "cli/serve/http.hpp"
#include "cli/serve/served_model.hpp"

namespace hotloop::cli::serving {

using Models = std::map<std::string, ServedModel>;

class Routes final : public Service {
 public:
  /// An empty token lets everyone in.
  Routes(Models& models, std::string token, int deepest_json)
      : models_(models), token_(std::move(token)), deepest_json_(deepest_json) {}

  std::optional<Reply> screen(const Request& head) override;
  size_t start_of_numbers(const Request& head) override;
  void answer(const Request& request, const Respond& respond) override;
  Reply refusal(HttpStatus status, std::string_view reason) override;

 private:
  enum class Route : uint8_t {
    None,
    Live,
    Ready,
    Server,
    Metrics,
    Metadata,
    ModelReady,
    Config,
    Statistics,
    Infer
  };

  struct Target {
    Route route = Route::None;
    std::string model = {};
    std::string version = {};
  };

  static Target target_of(const Request& request);
  bool is_authorised(const Request& request) const;
  Reply look_up(const Target& target);
  Reply readiness(bool is_ready);
  Reply metrics();
  void infer(Models::value_type& model, const Request& request, const Respond& respond);

  /// For the exception that is being handled.
  Reply failure(ServedModel& model);

  Models& models_;
  const std::string token_;
  const int deepest_json_;
  std::mutex mutex_;
  std::map<HttpStatus, int64_t> refusals_;
};

}  // namespace hotloop::cli::serving
