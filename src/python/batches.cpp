#include "python/batches.hpp"

#include <cstring>

#include "hotloop/error.hpp"
#include "python/arrays.hpp"
#include "python/feed.hpp"
#include "python/gil.hpp"
#include "runtime/batching/request_queue.hpp"

namespace nb = nanobind;

namespace hotloop::python {
namespace {

/// The feeds joined along their first axis, if all are dicts of plain arrays like `first`.
std::optional<NamedTensors> joined(const nb::list& feeds, const NamedTensors& first) {
  const size_t count = feeds.size();
  NamedTensors all;
  for (const auto& [name, tensor] : first) {
    std::vector<int64_t> shape = tensor.shape();
    shape[0] *= static_cast<int64_t>(count);
    auto* to = static_cast<std::byte*>(
        all.emplace_back(name, Tensor::empty(tensor.dtype(), shape)).second.data());
    const nb::object key = to_str(name);
    const size_t bytes = tensor.bytes();
    for (const nb::handle feed : feeds) {
      if (!PyDict_CheckExact(feed.ptr()) || PyDict_Size(feed.ptr()) != std::ssize(first)) return {};
      PyObject* const value = PyDict_GetItem(feed.ptr(), key.ptr());
      const void* from = value != nullptr ? elements_if_like(value, tensor) : nullptr;
      if (from == nullptr) return {};
      std::memcpy(std::exchange(to, to + bytes), from, bytes);
    }
  }
  return all;
}

/// Making a feed and results of each small request would take longer than running them all.
std::optional<nb::list> run_as_one(Session& session, const nb::list& feeds) try {
  const size_t count = feeds.size();
  if (count < 2) return {};
  const Feed first(session, feeds[0]);
  const NamedTensors single = first.tensors();
  if (!without_gil([&] { return session.can_batch(single, count); })) return {};
  const std::optional<NamedTensors> all = joined(feeds, single);
  if (!all) return {};

  const nb::dict wholes = to_dict(without_gil([&] { return session.run(*all); }));
  std::vector<std::pair<nb::handle, nb::handle>> outputs;  // A dict is slow to walk many times.
  for (const auto output : wholes) outputs.push_back(output);
  const auto parts = static_cast<Py_ssize_t>(count);
  const auto results = nb::steal<nb::list>(PyList_New(parts));
  if (!results.is_valid()) throw nb::python_error();
  for (Py_ssize_t index = 0; index < parts; ++index) {
    nb::dict own;
    for (const auto& [name, whole] : outputs) own[name] = part_of(whole, index, parts);
    PyList_SetItem(results.ptr(), index, own.release().ptr());
  }
  return results;
} catch (const DeviceError&) {
  return {};  // Smaller batches may still fit in memory.
}

struct Request {
  nb::object feed;
  nb::object future;
  nb::object error;  ///< Of the last batch that it was in.

  /// A future that its holder has already settled refuses to start.
  bool start() const try {
    return future.attr("set_running_or_notify_cancel")().is(Py_True);
  } catch (const nb::python_error&) {
    return false;
  }

  void fail() const { settle("set_exception", error); }

  /// A done-callback that raises, even SystemExit, must not strand the other futures.
  void settle(const char* method, nb::handle outcome) const try {
    future.attr(method)(outcome);
  } catch (nb::python_error& raised) {
    raised.discard_as_unraisable(future);
  }
};

/// `run` is the session's `run_many` as Python sees it, so that its errors are Python's.
void answer(std::span<Request> batch, nb::handle run) try {
  nb::list feeds;
  for (const Request& request : batch) feeds.append(request.feed);
  const nb::object results = run(feeds);
  for (size_t i = 0; i < batch.size(); ++i) batch[i].settle("set_result", results[i]);
} catch (const nb::python_error& error) {
  batch[0].error = nb::borrow(error.value());
  throw;
}

}  // namespace

nb::list run_many(Session& session, const nb::list& requests) {
  if (std::optional<nb::list> results = run_as_one(session, requests)) return *results;
  std::vector<Feed> feeds;
  std::vector<NamedTensors> tensors;
  for (const nb::handle items : requests) {
    tensors.push_back(feeds.emplace_back(session, items).tensors());
  }
  std::vector<NamedTensors> results = without_gil([&] {
    for (const Feed& feed : feeds) feed.await_inputs();
    return session.run_many(tensors);
  });
  nb::list all;
  for (NamedTensors& outputs : results) all.append(to_dict(std::move(outputs)));
  return all;
}

void define_request_queue(nb::module_& module) {
  using Queue = runtime::RequestQueue<Request>;
  nb::class_<Queue>(module, "RequestQueue")
      .def(nb::init())
      .def("push",
           [](Queue& queue, nb::object feed, nb::object future) {
             return queue.push({std::move(feed), std::move(future)});
           })
      .def("serve", [](Queue& queue, nb::handle run) {
        queue.serve([&](std::span<Request> batch) { answer(batch, run); });
      });
}

}  // namespace hotloop::python
