#include "base/cache_folder.hpp"

#include <string>

#include "base/environment.hpp"
#include "base/hash.hpp"

namespace hotloop {

std::filesystem::path cache_folder() {
  for (const auto& [variable, below] : {std::pair{"HOTLOOP_CACHE_DIR", ""},
                                        {"XDG_CACHE_HOME", "/hotloop"},
                                        {"HOME", "/.cache/hotloop"}}) {
    if (const std::string value = environment(variable); !value.empty()) return value + below;
  }
  return {};
}

bool is_cache_entry(const std::filesystem::path& path) {
  const std::string stem = path.stem();
  return stem.size() == 2 * sizeof(Digest) &&
         stem.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace hotloop
