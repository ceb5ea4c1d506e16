#include "cuda/replay/constants.hpp"

#include <algorithm>

namespace hotloop::cuda {

std::vector<DeviceConstant> ConstantStore::upload(const Program& program, ExecutionContext& context,
                                                  Counters& counters) {
  const std::lock_guard lock(mutex_);
  std::erase_if(places_, [](const auto& entry) { return entry.second.block.expired(); });

  const auto block = std::make_shared<Allocation>();
  std::vector<DeviceConstant> constants(program.buffers.size());
  std::vector<BufferId> fresh;
  size_t bytes = 0;
  for (BufferId id = 0; id < constants.size(); ++id) {
    if (program.buffers[id].kind != Buffer::Kind::Constant) continue;
    const Tensor& contents = program.buffers[id].contents;
    Place& place = places_[hotloop::digest_of(contents.data(), contents.bytes())];
    constants[id] = {place.block.lock(), place.offset};
    if (constants[id].block) continue;
    place = {block, bytes};
    constants[id] = {block, bytes};
    fresh.push_back(id);
    bytes += align_buffer(std::max<size_t>(contents.bytes(), 1));
  }
  if (fresh.empty()) return constants;

  *block = Allocation(Memory::Device, bytes, counters, &budget_);
  driver().cuMemsetD8Async(block->address(), 0, bytes, context.stream());
  for (const BufferId id : fresh)
    context.send(constants[id].address(), program.buffers[id].contents);
  context.wait();
  return constants;
}

}  // namespace hotloop::cuda
