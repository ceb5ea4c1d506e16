// Works around a fault in the instruction scheduling of NVRTC.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>

namespace hotloop::cuda {

/// Whether this NVRTC, by its major and minor version, writes such code for a card whose
/// instructions can be patched. Every release up to 13.5 does.
constexpr bool has_short_stalls(std::pair<int, int> nvrtc, int architecture) {
  return nvrtc.first <= 13 && architecture <= 90;
}

/// A machine instruction of sm_75 to sm_90.
struct MachineInstruction {
  uint64_t low;
  uint64_t high;
};

/// These GPUs do not wait for a result of fixed latency: each instruction says for how many cycles
/// its warp stalls. The compiler allows 13 cycles for CS2R, which clears a pair of registers, but
/// forgets it once a predicated instruction has written them too:
///
///     CS2R R28, SRZ
///     @!P0 IMAD.WIDE R28, R12, 2, R22
///     ISETP.NE P0, R28, RZ    // five cycles on; where P0 held, it reads what R28 had before
///
/// Any `c ? x : 0` may compile to this. Such a CS2R is made to stall longer, which can change
/// nothing but the time.
void lengthen_stalls(std::span<MachineInstruction> code);

/// Calls `edit` on the instructions of each kernel in a cubin.
void edit_code(std::string& cubin, const std::function<void(std::span<MachineInstruction>)>& edit);

}  // namespace hotloop::cuda
