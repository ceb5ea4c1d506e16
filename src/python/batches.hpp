// Session.run_many. Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include "hotloop/session.hpp"

namespace hotloop::python {

nanobind::list run_many(Session& session, const nanobind::list& feeds);

/// Adds the class RequestQueue, which serves Python's feeds and futures with the GIL held.
void define_request_queue(nanobind::module_& module);

}  // namespace hotloop::python
