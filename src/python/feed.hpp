// Feeds from Python, and results for it. Everything here but `await_inputs` needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "hotloop/session.hpp"

namespace hotloop::python {

// Names come from model files, so they need not be UTF-8.
nanobind::object to_str(std::string_view text, const char* errors = "surrogateescape");
std::string from_str(nanobind::handle key);

/// A Python feed as tensors. It holds the arrays, as another thread may empty the dict mid-run.
class Feed {
 public:
  Feed(const Session& session, nanobind::handle feed);

  /// Waits for the work that may still be writing GPU inputs. It lies on the default stream, or
  /// that stream has been made to wait for it.
  void await_inputs() const;

  const NamedData& data() const { return data_; }

  /// For the methods that take only tensors.
  NamedTensors tensors() const;

 private:
  Datum to_datum(std::string_view name, nanobind::handle value, const TensorInfo* input);
  Tensor to_tensor(std::string_view name, nanobind::handle value, const TensorInfo* input);

  std::vector<nanobind::object> arrays_;
  NamedData data_;
  std::set<int> busy_gpus_;
};

/// From a dict of names.
Links to_links(nanobind::handle map);

/// Where results should lie: on the GPU for True, on the host for False, and as the inputs for
/// None.
std::optional<Memory> memory_of(nanobind::handle to_gpu);

/// An array, a GpuArray, a list of arrays or None.
nanobind::object to_python(Datum datum);

nanobind::dict to_dict(auto outputs) {
  nanobind::dict results;
  for (auto& [name, datum] : outputs) results[to_str(name)] = to_python(std::move(datum));
  return results;
}

}  // namespace hotloop::python
