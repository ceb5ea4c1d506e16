// The subcommands of `hotloop`. Results go to stdout, and everything else to stderr.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hotloop/error.hpp"
#include "hotloop/options.hpp"

namespace hotloop::cli {

struct ServerArguments {
  std::vector<std::string> models;  ///< "NAME=FILE", or "FILE", which gives the name too.
  std::string host = "127.0.0.1";
  uint16_t port = 8000;
  size_t body_bytes = size_t{256} << 20;
  int deepest_json = 64;
  int64_t longest_queue = 4096;
  double request_seconds = 60;
};

struct Arguments {
  std::string model;
  Options options;
  std::vector<std::string> inputs;  ///< "NAME=FILE", or "FILE" for the next input in order.
  std::vector<std::string> shapes;  ///< "NAME=1x3x224x224".
  std::vector<std::string> dims;    ///< "NAME=8".
  int seed = 1;
  std::string output;
  bool json = false;

  // Of warm calls.
  double seconds = 1;
  size_t calls = 0;  ///< If it is not 0, it takes the place of `seconds`.
  size_t callers = 1;
  bool resident = false;  ///< Inputs and outputs stay in GPU memory.
  bool latencies = false;
  std::string trace;
  bool traces_kernels = false;
  std::string sweep;  ///< "NAME=1,8,32".
  std::string rival;  ///< Another device to time.

  // Of a decoder.
  int64_t prompt_tokens = 64;
  int64_t new_tokens = 64;

  std::optional<double> tolerance;
  bool clears = false;
  ServerArguments server;
};

/// `check` has found an output beyond its tolerance.
struct Mismatch : Error {
  using Error::Error;
};

void run(const Arguments& arguments);
void bench(const Arguments& arguments);
void tune(const Arguments& arguments);
void explain(const Arguments& arguments);
void profile(const Arguments& arguments);
void check(const Arguments& arguments);
void serve(const Arguments& arguments);
void cache(const Arguments& arguments);
void info();

}  // namespace hotloop::cli
