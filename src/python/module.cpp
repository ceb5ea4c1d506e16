// hotloop._core: the C++ Session for the Python package, which adds types and documentation.
#include <nanobind/nanobind.h>

#include <exception>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include "base/overloaded.hpp"
#include "hotloop/session.hpp"
#include "ort/policy.hpp"
#include "python/arrays.hpp"
#include "python/batches.hpp"
#include "python/feed.hpp"
#include "python/gil.hpp"
#include "python/gpu_array.hpp"
#include "python/state.hpp"

namespace nb = nanobind;

namespace hotloop::python {
namespace {

/// Runs `work` with no GIL, once the feed's GPU tensors are complete.
auto with_inputs(const Feed& feed, const auto& work) {
  return without_gil([&] {
    feed.await_inputs();
    return work();
  });
}

ModelSource source_of(const nb::bytes& contents, bool is_path) {
  const std::string_view bytes(contents.c_str(), contents.size());
  return is_path ? ModelSource(std::filesystem::path(bytes)) : std::as_bytes(std::span(bytes));
}

/// Each of `models` is some bytes, and whether they are a path. With no `links`, there is just one.
Session open(const nb::list& models, nb::handle links, const nb::str& device, int precision,
             int threads, int64_t gpu_memory_limit) {
  const Options options{device.c_str(), static_cast<Precision>(precision), threads,
                        gpu_memory_limit};
  std::vector<ModelSource> sources;
  for (const nb::handle model : models) {
    sources.push_back(source_of(nb::cast<nb::bytes>(model[0]), nb::cast<bool>(model[1])));
  }
  if (links.is_none()) {
    const auto load = [&](const auto& source) { return Session(source, options); };
    return without_gil([&] { return std::visit(load, sources.at(0)); });
  }
  std::vector<Links> maps;
  for (const nb::handle map : links) maps.push_back(to_links(map));
  return without_gil([&] { return Session::chain(sources, options, maps); });
}

/// One model, with the weights that ONNX Runtime's options supply. The caller keeps the arrays.
Session open_as_ort(const nb::bytes& model, bool is_path, const ort::Settings& settings,
                    const nb::dict& arrays, const nb::str& device, int precision, int threads,
                    int64_t gpu_memory_limit) {
  const Options options{device.c_str(), static_cast<Precision>(precision), threads,
                        gpu_memory_limit};
  const ModelSource source = source_of(model, is_path);
  ort::Initializers initializers;
  for (const auto [name, array] : arrays)
    initializers[from_str(name)] = borrow_array(from_str(name), array);
  return without_gil([&] { return ort::open_session(source, options, settings, initializers); });
}

nb::dict run(Session& session, nb::handle items, nb::handle to_gpu) {
  const Feed feed(session, items);
  const std::optional<Memory> results = memory_of(to_gpu);
  return to_dict(with_inputs(feed, [&] { return session.run_data(feed.data(), results); }));
}

nb::dict run_sharing(Session& session, nb::handle items, nb::handle outputs, nb::handle to_gpu) {
  const Feed feed(session, items);
  const Feed bound(session, outputs);
  const NamedTensors buffers = bound.tensors();
  const std::optional<Memory> results = memory_of(to_gpu);
  return to_dict(
      with_inputs(feed, [&] { return session.run_sharing(feed.data(), buffers, results); }));
}

nb::dict time(Session& session, nb::handle items) {
  const Feed feed(session, items);
  const Timing timing = with_inputs(feed, [&] { return session.time(feed.tensors()); });
  nb::dict seconds;
  seconds["copy_in"] = timing.copy_in;
  seconds["compute"] = timing.compute;
  seconds["copy_out"] = timing.copy_out;
  return seconds;
}

void tune(Session& session, nb::handle items, nb::handle report) {
  const Feed feed(session, items);
  const auto progress = [&](std::string_view stage, double done) {
    const nb::gil_scoped_acquire gil;
    report(to_str(stage), done);
  };
  with_inputs(feed,
              [&] { session.tune(feed.tensors(), report.is_none() ? Progress() : progress); });
}

nb::tuple explain(Session& session, nb::handle items, double seconds) {
  const Feed feed(session, items);
  const Explanation found =
      with_inputs(feed, [&] { return session.explain(feed.tensors(), seconds); });
  return nb::make_tuple(to_str(found.text(), "replace"), to_str(found.json()),
                        to_str(found.html()));
}

nb::tuple stop_profile(Session& session, const nb::bytes& path) {
  const std::filesystem::path file(std::string_view(path.c_str(), path.size()));
  const auto [events, dropped] = without_gil([&] { return session.stop_profile(file); });
  return nb::make_tuple(events, dropped);
}

nb::dict stats(const Session& session) {
  const Stats totals = session.stats();
  nb::dict counts;
  counts["compiles"] = totals.compiles;
  counts["binds"] = totals.binds;
  counts["kernels"] = totals.kernels;
  counts["graph_launches"] = totals.graph_launches;
  counts["host_waits"] = totals.host_waits;
  counts["allocations"] = totals.allocations;
  counts["bytes_in"] = totals.bytes_in;
  counts["bytes_out"] = totals.bytes_out;
  counts["kernel_compiles"] = totals.kernel_compiles;
  return counts;
}

nb::object describe_shape(const TensorInfo& info) {
  if (!info.shape) return nb::none();
  const Overloaded to_axis{[](std::monostate) -> nb::object { return nb::none(); },
                           [](int64_t size) -> nb::object { return nb::int_(size); },
                           [](const std::string& name) { return to_str(name); }};
  nb::list axes;
  for (const DeclaredSize& size : *info.shape) axes.append(std::visit(to_axis, size));
  return nb::tuple(axes);
}

nb::list describe(const std::vector<TensorInfo>& infos) {
  const Overloaded to_key{[](int64_t number) -> nb::object { return nb::int_(number); },
                          [](const std::string& text) { return to_str(text); }};
  nb::list rows;
  for (const TensorInfo& info : infos) {
    nb::list strings;
    for (const std::string& text : info.strings) strings.append(to_str(text));
    nb::list keys;
    for (const MapKey& key : info.keys) keys.append(std::visit(to_key, key));
    rows.append(nb::make_tuple(to_str(info.name), numpy_dtype(info.dtype), describe_shape(info),
                               info.is_sequence, info.is_optional, nb::tuple(strings),
                               nb::tuple(keys)));
  }
  return rows;
}

nb::tuple metadata(const Session& session) {
  const Metadata& fields = session.metadata();
  nb::dict properties;
  for (const auto& [key, value] : fields.properties) properties[to_str(key)] = to_str(value);
  return nb::make_tuple(to_str(fields.producer), to_str(fields.domain),
                        fields.version ? nb::cast(*fields.version) : nb::none(),
                        to_str(fields.description), to_str(fields.graph_name),
                        to_str(fields.graph_description), properties);
}

nb::object error_class(const char* name) {
  return nb::module_::import_("hotloop._errors").attr(name);
}

/// `load` takes the fields of Options, and raises Python's form of hotloop's errors.
nb::object load_on_first(const std::vector<std::pair<std::string, ort::Settings>>& listed,
                         int threads, const ort::Settings& settings, nb::handle load,
                         nb::handle warn) {
  std::vector<ort::Provider> providers;
  for (const auto& [name, options] : listed) {
    ort::CudaOptions& cuda = providers.emplace_back(ort::Provider{name}).cuda;
    if (name == ort::kCpu) break;
    for (const auto& [key, value] : name == ort::kCuda ? options : ort::Settings())
      cuda.set(key, value);
  }
  const auto open = [&](const Options& options) {
    try {
      load(options.device, static_cast<int>(options.precision), options.threads,
           options.gpu_memory_limit);
    } catch (const nb::python_error& error) {
      if (!error.matches(error_class("DeviceError"))) throw;
      throw DeviceError(from_str(nb::str(error.value())));
    }
  };
  const auto cuda = ort::load_on_first(providers, threads, settings, open,
                                       [&](const std::string& text) { warn(to_str(text)); });
  return cuda ? nb::make_tuple(cuda->device_id, reinterpret_cast<uintptr_t>(cuda->stream))
              : nb::make_tuple(nb::none(), 0);
}

const char* class_name(const Error& error) {
  if (dynamic_cast<const ModelError*>(&error) != nullptr) return "ModelError";
  if (dynamic_cast<const UnsupportedError*>(&error) != nullptr) return "UnsupportedError";
  if (dynamic_cast<const InputError*>(&error) != nullptr) return "InputError";
  if (dynamic_cast<const DeviceError*>(&error) != nullptr) return "DeviceError";
  return "Error";
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object raised =
        error_class(class_name(error))(to_str(error.what(), "backslashreplace"));
    raised.attr("_ort_code") = static_cast<int>(ort::code_of(error));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

void define(nb::module_& module) {
  import_numpy();
  guard_exit();
  nb::set_leak_warnings(false);  // Daemon threads may hold sessions when the interpreter exits.
  nb::register_exception_translator(translate);
  module.attr("version") = HOTLOOP_VERSION;
  module.def("available_devices", [] { return without_gil(available_devices); });
  module.def("available_providers", [] {
    const auto names = without_gil(ort::available_providers);
    return std::vector<std::string>(names.begin(), names.end());
  });
  module.def("load_on_first", load_on_first);
  module.def("open_as_ort", open_as_ort);
  define_gpu_arrays(module);
  define_request_queue(module);
  define_state(module);
  nb::class_<Session>(module, "Session")
      .def_static("open", open, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
                  nb::arg())
      .def("inputs", [](const Session& session) { return describe(session.inputs()); })
      .def("overridable_inputs",
           [](const Session& session) { return describe(session.overridable_inputs()); })
      .def("outputs", [](const Session& session) { return describe(session.outputs()); })
      .def("metadata", metadata)
      .def("device", [](const Session& session) { return to_str(session.device()); })
      .def("device_reason", [](const Session& session) { return to_str(session.device_reason()); })
      .def("run", run, nb::arg().none(), nb::arg().none())
      .def("run_sharing", run_sharing)
      .def("run_many", run_many)
      .def("time", time, nb::arg().none())
      .def("tune", tune, nb::arg().none(), nb::arg().none())
      .def("explain", explain, nb::arg().none(), nb::arg())
      .def("start_profile",
           [](Session& session, bool kernels, int64_t capacity, int64_t skip) {
             session.start_profile({kernels, capacity, skip});
           })
      .def("stop_profile", stop_profile)
      .def("trim", [](Session& session) { without_gil([&] { session.trim(); }); })
      .def("stats", stats);
}

}  // namespace
}  // namespace hotloop::python

NB_MODULE(_core, module) { hotloop::python::define(module); }
