// The stand-in for NVRTC only wraps up what it is given. The fake driver compiles that for the host
// when it loads the "cubin", so that hotloop's own cache never holds code from an older shim.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace fake {

struct Unit {
  std::string name;
  std::string source;
  std::map<std::string, std::string> headers;
  std::vector<std::string> options;

  int architecture() const;
  bool is_for_hopper() const;
  bool has_clusters() const;  ///< Every card that has them has TMA and PDL too.

  /// Throws a Refusal unless the stand-in made `cubin`.
  static Unit from_cubin(const void* cubin);
};

/// Returns the path of a shared object, or throws a Refusal with the compiler's messages. Safe to
/// call from several threads and processes at once.
std::string compile_for_host(const Unit& unit);

/// Throws a Refusal unless the real NVRTC takes the unit for its own architecture and later ones.
void check_with_nvrtc(const Unit& unit);

}  // namespace fake
