// The environment variables of the fake driver, as docs/debugging.md describes them.
#pragma once

#include <string>
#include <vector>

namespace fake {

struct Card {
  int architecture;
  int multiprocessors;
  int shared_bytes;
};

struct Settings {
  std::vector<Card> cards;
  int driver_version;
  unsigned seed;
  bool fast;
  bool dry;
  bool checks_with_nvrtc;
  std::string real_nvrtc;
  std::string cache_folder;
};

const Settings& settings();

}  // namespace fake
