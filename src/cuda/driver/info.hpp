// What `hotloop info` says of a GPU and of NVIDIA's libraries. It needs none of CUDA's headers.
#pragma once

#include <cstddef>
#include <string>

namespace hotloop::cuda {

struct GpuInfo {
  std::string name;
  int architecture = 0;  ///< 75, 80, 90...
  int multiprocessors = 0;
  size_t memory_bytes = 0;
};

struct LibraryInfo {
  std::string name;     ///< "driver", "NVRTC", "cuBLASLt" or "cuDNN".
  std::string version;  ///< Empty if the library cannot be used.
  std::string path;
  std::string objection;  ///< Why not, and what to do about it.
};

}  // namespace hotloop::cuda
