// Where the time of one call goes, as Session::explain measures it. Times are in seconds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace hotloop {

struct Explanation {
  struct Finding {
    std::string kind;  ///< "copies", "waits", "batch", "compute" or "compile".
    std::string text;
  };

  /// Its figures are those of all its runs in one call.
  struct Kernel {
    std::string name;
    std::vector<std::string> nodes;  ///< The ONNX nodes that it came from.
    int64_t runs = 0;
    double seconds = 0;
    double flops = 0;  ///< Of its matmuls and convolutions.
    double bytes = 0;  ///< The least that it can move.

    /// The ceiling that it comes nearer to, "memory" or "arithmetic", and its share of that. Data
    /// that stays in a cache can take it past 1.
    std::string ceiling;
    double share_of_ceiling = 0;

    std::string operands;  ///< The types that it multiplies, such as "uint8 x int8". Empty if none.
    std::string float_reason;  ///< Why those are floats, if the model's are quantised.
  };

  struct Copy {
    int64_t bytes = 0;
    double seconds = 0;
  };

  /// A place in the middle of a call where the host waits for the GPU.
  struct Wait {
    std::string node;
    std::string operator_type;
    int64_t times = 0;
  };

  std::vector<Finding> verdict;  ///< What matters most comes first.
  std::string device;
  std::string device_reason;
  std::vector<std::string> inputs;  ///< Each with its dtype and shape.
  int64_t nodes = 0;                ///< With functions written out, and constants left out.

  double first_call = 0;          ///< The session's, whatever its inputs were.
  int64_t kernels_compiled = 0;   ///< In the session's life.
  double call = 0;                ///< The median of the latencies.
  std::vector<double> latencies;  ///< Of warm calls, in order.

  // The parts of a call, from further calls that wait after each.
  double host = 0;
  Copy copy_in;
  double compute = 0;
  Copy copy_out;

  std::vector<Kernel> kernels;  ///< In the order of their first runs, each timed by itself.
  std::vector<Wait> waits;
  int64_t weight_bytes = 0;
  int64_t activation_bytes = 0;

  // What hotloop's own kernels reach on a large copy, and on a large matmul.
  double bytes_per_second = 0;
  double flops_per_second = 0;

  /// The throughput of `run_many` on copies of the feed, over that of `run`. 0 for a long call.
  double batch_gain = 0;

  std::string text() const;
  std::string json() const;

  /// A page that needs no other file.
  std::string html() const;
};

}  // namespace hotloop
