// What the server counts, and the two forms in which clients read it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "cli/serve/http.hpp"

namespace hotloop::cli::serving {

struct Histogram {
  std::vector<double> bounds;
  std::vector<int64_t> at_most = std::vector<int64_t>(bounds.size());  ///< For each bound.
  int64_t count = 0;
  double sum = 0;

  void add(double value);
};

/// From 50 us to 10 s.
Histogram seconds_histogram();

struct ModelMetrics {
  int64_t requests = 0;
  int64_t errors = 0;
  int64_t waiting = 0;
  Histogram batch_size = {{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024}};
  Histogram queue_seconds = seconds_histogram();
  Histogram model_seconds = seconds_histogram();  ///< Each request counts its whole batch's time.
};

/// In Prometheus's text format. No label holds anything that a client chose.
std::string prometheus_text(const std::map<std::string, ModelMetrics>& models,
                            const std::map<HttpStatus, int64_t>& refusals);

/// As Triton's statistics extension gives them, which perf_analyzer reads.
Json model_statistics(std::string_view name, const ModelMetrics& metrics);

}  // namespace hotloop::cli::serving
