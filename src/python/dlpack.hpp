// Tensors as DLPack capsules, with a version or without. Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <vector>

#include "hotloop/tensor.hpp"

namespace hotloop::python {

struct StridedTensor {
  Tensor tensor;                      ///< Its data is the first element.
  std::vector<int64_t> byte_strides;  ///< Empty if it is row-major.
  int ordinal;
};

struct Imported {
  StridedTensor view;  ///< On the host or a GPU. It is valid while `owner` lives.
  nanobind::object owner;
  bool is_read_only;
};

/// Takes over the capsule's tensor, so the capsule cannot be used again.
Imported from_dlpack(nanobind::handle capsule);

/// Of a GPU tensor. The capsule's consumer keeps `owner` alive.
nanobind::object to_dlpack(const Tensor& tensor, int ordinal, nanobind::handle owner,
                           bool versioned);

}  // namespace hotloop::python
