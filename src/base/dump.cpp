#include "base/dump.hpp"
#include "base/environment.hpp"

#include <fmt/core.h>

#include <atomic>
#include <filesystem>
#include <fstream>

namespace hotloop {

void dump(std::string_view name, const std::function<std::string()>& text) {
  static std::atomic<int> next = 0;
  const std::string folder = environment("HOTLOOP_DUMP");
  if (folder.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  std::ofstream(std::filesystem::path(folder) / fmt::format("{:03}_{}", next++, name)) << text();
}

}  // namespace hotloop
