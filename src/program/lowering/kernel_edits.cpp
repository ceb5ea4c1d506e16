#include "program/lowering/kernel_edits.hpp"

#include <utility>

namespace hotloop::lowering {

void drop_unused(Kernel& kernel) {
  std::vector<Instruction> all = std::exchange(kernel.instructions, {});
  std::vector<bool> used(all.size());
  for_each_stored(kernel, [&](size_t position) { used[position] = true; });
  for (size_t position = all.size(); position-- > 0;) {
    if (!used[position]) continue;
    for (const size_t operand : all[position].operands) used[operand] = true;
  }
  std::vector<size_t> moved(all.size());
  for (size_t position = 0; position < all.size(); ++position) {
    if (!used[position]) continue;
    for (size_t& operand : all[position].operands) operand = moved[operand];
    moved[position] = kernel.instructions.size();
    kernel.instructions.push_back(std::move(all[position]));
  }
  for_each_stored(kernel, [&](size_t& position) { position = moved[position]; });
}

}  // namespace hotloop::lowering
