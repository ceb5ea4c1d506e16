// OrtIoBinding: inputs and outputs that stay attached to a session from call to call.
#include <algorithm>

#include "hotloop/gpu.hpp"
#include "ort/entry.hpp"
#include "ort/session.hpp"
#include "ort/values.hpp"

namespace hotloop::ort {
namespace {

struct Binding {
  struct Output {
    Value value;
    bool is_buffer = false;  ///< Otherwise each call gives it new memory.
  };

  const InferenceSession& session;
  NamedData inputs;
  std::vector<std::pair<std::string, Output>> outputs;
};

/// A name that is bound again keeps its place.
template <class T>
T& place_of(std::vector<std::pair<std::string, T>>& bound, std::string_view name) {
  const auto found = std::ranges::find(bound, name, &std::pair<std::string, T>::first);
  return found != bound.end() ? found->second : bound.emplace_back(name, T()).second;
}

void run(InferenceSession& session, const RunOptions* options, Binding& binding) {
  std::vector<Request> requests;
  requests.reserve(binding.outputs.size());
  for (const auto& [name, output] : binding.outputs) {
    requests.push_back(
        {name, output.is_buffer ? &output.value.tensor() : nullptr, output.value.memory.memory()});
  }
  std::vector<Datum> results = session.run(options, binding.inputs, requests);
  for (size_t i = 0; i < results.size(); ++i)
    binding.outputs[i].second.value.datum = std::move(results[i]);
}

}  // namespace

Entries binding_entries() {
  using Name = std::string_view;
  return {
      {"CreateIoBinding",
       entry([](const InferenceSession& session) { return new Binding{session}; })},
      {"BindInput", entry([](Binding& binding, Name name, const Value& value) {
         if (binding.session.find_input(name) == nullptr) {
           refuse(Code::Fail, "the model has no input \"{}\"; use a name from SessionGetInputName",
                  name);
         }
         place_of(binding.inputs, name) = value.datum;
       })},
      {"BindOutput", entry([](Binding& binding, Name name, const Value& value) {
         place_of(binding.outputs, name) = {value, std::holds_alternative<Tensor>(value.datum)};
       })},
      {"BindOutputToDevice", entry([](Binding& binding, Name name, const MemoryInfo& memory) {
         memory.require_served();
         place_of(binding.outputs, name) = {{.memory = memory}};
       })},
      {"RunWithBinding", entry([](InferenceSession& session, const RunOptions* options,
                                  Binding& binding) { run(session, options, binding); })},
      {"GetBoundOutputNames", entry([](const Binding& binding, Allocator& allocator, char*& text,
                                       size_t*& lengths, size_t& count) {
         std::string names;
         lengths = allocator.array<size_t>(binding.outputs.size());
         count = 0;
         for (const auto& [name, output] : binding.outputs) {
           names += name;
           lengths[count++] = name.size();
         }
         text = count != 0 ? allocator.copy(names) : nullptr;
       })},
      {"GetBoundOutputValues",
       entry([](const Binding& binding, Allocator& allocator, Value**& values, size_t& count) {
         values = allocator.array<Value*>(binding.outputs.size());
         count = 0;
         for (const auto& [name, output] : binding.outputs)
           values[count++] = new Value(output.value);
       })},
      {"ClearBoundInputs", plain([](Binding* binding) { binding->inputs.clear(); })},
      {"ClearBoundOutputs", plain([](Binding* binding) { binding->outputs.clear(); })},
      {"SynchronizeBoundInputs", entry([](const Binding& binding) {
         if (const auto& cuda = binding.session.cuda()) gpu::wait_for_all(cuda->device_id);
       })},
      // A call returns only once its outputs are complete.
      {"SynchronizeBoundOutputs", ignored()},
      {"ReleaseIoBinding", release<Binding>()},
  };
}

}  // namespace hotloop::ort
