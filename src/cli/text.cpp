#include "cli/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace hotloop::cli {

std::string describe(std::string_view name, const Tensor& tensor) {
  return fmt::format("{}: {} [{}]", printable(name), name_of(tensor.dtype()),
                     fmt::join(tensor.shape(), ", "));
}

std::optional<std::vector<int64_t>> parse_sizes(std::string_view text, char separator) {
  std::vector<int64_t> sizes;
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    if (text.empty()) return sizes;
    int64_t size = -1;
    const char* const end = std::from_chars(text.data(), text.data() + text.size(), size).ptr;
    text.remove_prefix(end - text.data());
    if (size < 0 || !(text.empty() || text.front() == separator)) return std::nullopt;
    text.remove_prefix(text.empty() ? 0 : 1);
    sizes.push_back(size);
  }
}

}  // namespace hotloop::cli
