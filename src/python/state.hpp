// hotloop._core.State.
#pragma once

#include <nanobind/nanobind.h>

namespace hotloop::python {

void define_state(nanobind::module_& module);

}  // namespace hotloop::python
