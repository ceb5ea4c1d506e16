#include "settings.hpp"

#include <cstdlib>
#include <sstream>

namespace fake {
namespace {

std::string variable(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

/// "90", or "90:8" for one with 8 multiprocessors.
Card card_named(const std::string& name) {
  const int architecture = std::stoi(name);
  Card card = architecture == 90   ? Card{90, 132, 227 << 10}
              : architecture == 80 ? Card{80, 108, 163 << 10}
              : architecture < 80  ? Card{architecture, 40, 64 << 10}
                                   : Card{architecture, 84, 99 << 10};
  if (const size_t colon = name.find(':'); colon != std::string::npos) {
    card.multiprocessors = std::stoi(name.substr(colon + 1));
  }
  return card;
}

Settings read_settings() {
  Settings read{.driver_version = std::stoi(variable("FAKE_CUDA_VERSION", "13000")),
                .seed = static_cast<unsigned>(std::stoul(variable("FAKE_CUDA_SEED", "1"))),
                .fast = variable("FAKE_CUDA_FAST", "0") != "0",
                .dry = variable("FAKE_CUDA_DRY", "0") != "0",
                .checks_with_nvrtc = variable("FAKE_CUDA_NVRTC", "0") != "0",
                .real_nvrtc = variable("FAKE_CUDA_REAL_NVRTC", FAKE_CUDA_REAL_NVRTC),
                .cache_folder = variable("FAKE_CUDA_CACHE", FAKE_CUDA_BUILD "/cache")};
  std::istringstream names(variable("FAKE_CUDA_CARDS", "90"));
  for (std::string name; std::getline(names, name, ',');) read.cards.push_back(card_named(name));
  return read;
}

}  // namespace

const Settings& settings() {
  static const Settings& read = *new Settings(read_settings());
  return read;
}

}  // namespace fake
