#include "cli/serve/metrics.hpp"

#include <fmt/core.h>

#include "cli/serve/protocol.hpp"

namespace hotloop::cli::serving {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP {0} {2}\n# TYPE {0} {1}\n", name, type, help);
}

std::string label_for(std::string_view model) {
  std::string label = "model=\"";
  for (const char character : model) {
    if (character == '\\' || character == '"' || character == '\n') label += '\\';
    label += character == '\n' ? 'n' : character;
  }
  return label + '"';
}

std::string samples(std::string_view name, std::string_view label, int64_t value) {
  return fmt::format("{}{{{}}} {}\n", name, label, value);
}

std::string samples(std::string_view name, std::string_view label, const Histogram& histogram) {
  std::string text;
  for (size_t i = 0; i < histogram.bounds.size(); ++i) {
    text += fmt::format("{}_bucket{{{},le=\"{}\"}} {}\n", name, label, histogram.bounds[i],
                        histogram.at_most[i]);
  }
  return text + fmt::format(
                    "{0}_bucket{{{1},le=\"+Inf\"}} {2}\n{0}_sum{{{1}}} {3}\n{0}_count{{{1}}} {2}\n",
                    name, label, histogram.count, histogram.sum);
}

}  // namespace

void Histogram::add(double value) {
  for (size_t i = 0; i < bounds.size(); ++i) at_most[i] += value <= bounds[i] ? 1 : 0;
  ++count;
  sum += value;
}

Histogram seconds_histogram() {
  return {{5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5,
           10}};
}

std::string prometheus_text(const std::map<std::string, ModelMetrics>& models,
                            const std::map<HttpStatus, int64_t>& refusals) {
  std::string text;
  const auto add = [&](const char* name, const char* type, auto member, const char* help) {
    text += heading(name, type, help);
    for (const auto& [model, metrics] : models)
      text += samples(name, label_for(model), metrics.*member);
  };
  add("hotloop_requests_total", "counter", &ModelMetrics::requests, "Inference requests.");
  add("hotloop_errors_total", "counter", &ModelMetrics::errors, "Inference requests that failed.");
  add("hotloop_queue_length", "gauge", &ModelMetrics::waiting, "Requests that wait for the model.");
  add("hotloop_batch_size", "histogram", &ModelMetrics::batch_size,
      "Requests in a call of the model.");
  add("hotloop_queue_seconds", "histogram", &ModelMetrics::queue_seconds,
      "A request's time in the queue.");
  add("hotloop_model_seconds", "histogram", &ModelMetrics::model_seconds,
      "A request's time in the model.");
  text += heading("hotloop_http_errors_total", "counter", "Error replies on any route, by status.");
  for (const auto& [status, count] : refusals) {
    text += samples("hotloop_http_errors_total",
                    fmt::format("status=\"{}\"", static_cast<int>(status)), count);
  }
  return text;
}

Json model_statistics(std::string_view name, const ModelMetrics& metrics) {
  const auto spent = [](int64_t count, double seconds) {
    return Json{{"count", count}, {"ns", static_cast<int64_t>(seconds * 1e9)}};
  };
  const int64_t answered = metrics.model_seconds.count;
  const double queue = metrics.queue_seconds.sum;
  const double model = metrics.model_seconds.sum;
  // A call's copies are a part of its one launch, and have no time of their own.
  const Json times = {{"success", spent(answered, queue + model)},
                      {"fail", spent(metrics.errors, 0)},
                      {"queue", spent(answered, queue)},
                      {"compute_input", spent(answered, 0)},
                      {"compute_infer", spent(answered, model)},
                      {"compute_output", spent(answered, 0)},
                      {"cache_hit", spent(0, 0)},
                      {"cache_miss", spent(0, 0)}};
  const Json statistics = {{"name", name},
                           {"version", kVersion},
                           {"inference_count", answered},
                           {"execution_count", metrics.batch_size.count},
                           {"inference_stats", times}};
  return {{"model_stats", Json::array({statistics})}};
}

}  // namespace hotloop::cli::serving
