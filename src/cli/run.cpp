#include <algorithm>
#include <cctype>
#include <set>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "base/printable.hpp"
#include "cli/commands.hpp"
#include "cli/feed.hpp"
#include "cli/input_files.hpp"
#include "cli/npy.hpp"
#include "cli/npz.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "ir/scalar_types.hpp"

namespace hotloop::cli {
namespace {

std::string first_values(const Tensor& tensor) {
  constexpr int64_t kShown = 6;
  if (is_narrow(tensor.dtype()) || tensor.count() == 0) return "";
  std::string text = " =";
  ir::with_type(tensor.dtype(), [&]<class T>(T /*zero*/) {
    for (const T value : tensor.elements<T>().first(std::min(kShown, tensor.count()))) {
      if constexpr (std::is_integral_v<T>) {
        text += fmt::format(" {}", value);
      } else {
        text += fmt::format(" {:.6g}", scalar::cast<double>(value));
      }
    }
  });
  return tensor.count() > kShown ? text + " ..." : text;
}

/// What the numbers of an output stand for, if it is class labels or a ZipMap's.
std::string legend(const TensorInfo& output) {
  constexpr size_t kShown = 20;
  std::vector<MapKey> entries = output.keys;
  entries.insert(entries.end(), output.strings.begin(), output.strings.end());
  if (entries.empty()) return "";
  std::string text = output.keys.empty() ? "  where" : "  with the columns";
  for (size_t i = 0; i < std::min(entries.size(), kShown); ++i) {
    const auto spelled = [](const auto& entry) { return printable(fmt::format("{}", entry)); };
    text += fmt::format("{} {} = {}", i == 0 ? "" : ",", i, std::visit(spelled, entries[i]));
  }
  return text + (entries.size() > kShown ? ", ...\n" : "\n");
}

/// Output names hold slashes and worse, and must neither leave the folder nor collide in it.
std::string file_name(std::string name, std::set<std::string>& taken) {
  std::ranges::replace_if(
      name, [](unsigned char character) { return std::isalnum(character) == 0; }, '_');
  name.resize(std::min<size_t>(name.size(), 200));
  std::string unique = name;
  for (int copy = 2; !taken.insert(unique).second; ++copy) {
    unique = fmt::format("{}_{}", name, copy);
  }
  return unique + ".npy";
}

}  // namespace

void run(const Arguments& arguments) {
  Session session = open_session(arguments);
  const std::filesystem::path output = arguments.output;
  const bool one_file = output.extension() == ".npy";
  if (one_file && session.outputs().size() != 1) {
    fail<InputError>(
        "the model has {} outputs, and {} can hold one; name an .npz file or a folder with -o",
        session.outputs().size(), arguments.output);
  }
  const NamedTensors results = [&] {
    const Status status("running");
    return session.run(read_feed(session, arguments));
  }();

  const bool archive = output.extension() == ".npz";
  if (archive) write_npz(output, results);
  if (!output.empty() && !one_file && !archive) std::filesystem::create_directories(output);
  std::set<std::string> taken;
  auto declared = session.outputs().begin();
  for (const auto& [name, tensor] : results) {
    if (output.empty()) {
      fmt::print("{}{}\n", describe(name, tensor), first_values(tensor));
    } else {
      const std::filesystem::path path =
          one_file || archive ? output : output / file_name(name, taken);
      if (!archive) write_npy(path, tensor);
      fmt::print("{} -> {}\n", describe(name, tensor), path.string());
    }
    fmt::print("{}", legend(*declared++));
  }
}

}  // namespace hotloop::cli
