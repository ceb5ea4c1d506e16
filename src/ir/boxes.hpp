// The arithmetic of ir::Suppress, for the host and for NVRTC alike.
#pragma once

#include "scalar_functions.hpp"

namespace hotloop::boxes {

struct alignas(16) Box {
  float top;
  float left;
  float bottom;
  float right;

  float area() const { return (bottom - top) * (right - left); }
};

/// Whether their intersection over their union is more than `threshold`.
inline bool overlap(const Box& a, const Box& b, float threshold) {
  const float height =
      (a.bottom < b.bottom ? a.bottom : b.bottom) - (a.top > b.top ? a.top : b.top);
  const float width = (a.right < b.right ? a.right : b.right) - (a.left > b.left ? a.left : b.left);
  if (!(height > 0 && width > 0)) return false;
  const float shared = height * width;
  return shared / (a.area() + b.area() - shared) > threshold;
}

/// A box's score and number, such that candidates ascend from the best score down, with NaN first.
/// Of equal scores, the earlier box comes first.
using Candidate = unsigned long long;

inline Candidate candidate(float score, unsigned box) {
  constexpr unsigned kMagnitude = 0x7fffffff;
  const unsigned size = scalar::bitcast<unsigned>(score) & kMagnitude;
  return Candidate{score < 0 ? kMagnitude + size : kMagnitude - size} << 32 | box;
}

inline unsigned box_of(Candidate candidate) { return static_cast<unsigned>(candidate); }

}  // namespace hotloop::boxes
