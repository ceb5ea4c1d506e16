#include "python/state.hpp"

#include <nanobind/stl/vector.h>

#include <mutex>

#include "base/fail.hpp"
#include "hotloop/state.hpp"
#include "python/feed.hpp"
#include "python/gil.hpp"

namespace hotloop::python {
namespace {

namespace nb = nanobind;

/// A State whose calls release the GIL, and refuse to overlap.
class GuardedState {
 public:
  GuardedState(Session& session, nb::handle links, nb::handle initial, int64_t capacity)
      : session_(session), state_(open(session, links, initial, capacity)) {}

  nb::dict links() const {
    nb::dict links;
    for (const auto& [input, output] : state_.links()) links[to_str(input)] = to_str(output);
    return links;
  }

  nb::dict run(nb::handle items, nb::handle to_gpu) {
    const Feed feed(session_, items);
    return to_dict(alone([&, results = memory_of(to_gpu)] {
      feed.await_inputs();
      return state_.run_data(feed.data(), results);
    }));
  }

  nb::object get(nb::handle name) {
    return to_python(alone([&, input = from_str(name)] { return state_.get(input); }));
  }

  void truncate(int64_t length) {
    alone([&] { state_.truncate(length); });
  }
  void select(const std::vector<int64_t>& rows) {
    alone([&] { state_.select(rows); });
  }
  void reset() {
    alone([&] { state_.reset(); });
  }

 private:
  static State open(Session& session, nb::handle links, nb::handle initial, int64_t capacity) {
    const Feed first(session, initial);
    StateOptions options{.initial = first.tensors(), .capacity = capacity};
    if (!links.is_none()) options.links = to_links(links);
    return without_gil([&] {
      first.await_inputs();
      return session.state(options);
    });
  }

  template <class Work>
  std::invoke_result_t<Work> alone(const Work& work) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock)
      fail<InputError>("another thread is using this state; give each thread a state of its own");
    return without_gil(work);
  }

  Session& session_;
  State state_;
  std::mutex mutex_;
};

}  // namespace

void define_state(nb::module_& module) {
  nb::class_<GuardedState>(module, "State")
      .def(nb::init<Session&, nb::handle, nb::handle, int64_t>(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg(), nb::keep_alive<1, 2>())
      .def("links", &GuardedState::links)
      .def("run", &GuardedState::run, nb::arg().none(), nb::arg().none())
      .def("get", &GuardedState::get)
      .def("truncate", &GuardedState::truncate)
      .def("select", &GuardedState::select)
      .def("reset", &GuardedState::reset);
}

}  // namespace hotloop::python
