#include "program/memory_plan.hpp"

#include <algorithm>
#include <set>

#include "hotloop/error.hpp"
#include "ir/symbols.hpp"
#include "tests/support/tensors.hpp"

namespace hotloop {
namespace {

Step touching(const std::vector<BufferId>& reads, BufferId written, const ir::Dim& offset = 0) {
  Kernel kernel;
  for (const BufferId buffer : reads) {
    kernel.instructions.push_back({.kind = Instruction::Kind::Load, .buffer = buffer});
  }
  kernel.stores.push_back({written, offset, 0});
  return {kernel};
}

/// Sizes are in units of the alignment.
Program with_temporaries(const std::vector<int64_t>& sizes) {
  Program program;
  for (const int64_t size : sizes) {
    program.buffers.push_back(
        {Buffer::Kind::Temporary, DType::UInt8, size * int64_t{kBufferAlignment}});
  }
  return program;
}

size_t units(const Program& program, PlanOptions options = {}) {
  return MemoryPlanner(program, options).plan({}).bytes / kBufferAlignment;
}

TEST(MemoryPlan, RandomProgramsShareMemorySafelyAndTightly) {
  test::Random random(0);
  for (int round = 0; round < 30; ++round) {
    std::vector<int64_t> sizes(100);
    for (int64_t& size : sizes) size = random.between(1, 4) << random.between(0, 5);
    Program program = with_temporaries(sizes);
    std::vector<size_t> last_use;
    for (int64_t step = 0; step < std::ssize(sizes); ++step) {
      const auto earlier = [&](int64_t reach) -> BufferId {
        return std::max<int64_t>(step - random.between(1, reach), 0);
      };
      const std::vector<BufferId> reads = {earlier(1), earlier(random.one_in(10) ? 60 : 5)};
      last_use.push_back(step);
      for (const BufferId buffer : reads) last_use[buffer] = step;
      program.steps.push_back(touching(reads, step));
    }
    const MemoryPlan plan = MemoryPlanner(program, {.spread = round % 2 == 0}).plan({});
    const auto end_of = [&](size_t id) { return plan.buffers[id] + sizes[id] * kBufferAlignment; };
    size_t peak = 0;
    for (size_t step = 0; step < sizes.size(); ++step) {
      size_t live = sizes[step];
      for (size_t other = 0; other < step; ++other) {
        if (last_use[other] < step) continue;
        live += sizes[other];
        ASSERT_TRUE(end_of(other) <= plan.buffers[step] || end_of(step) <= plan.buffers[other]);
      }
      ASSERT_LE(end_of(step), plan.bytes);
      peak = std::max(peak, live * kBufferAlignment);
    }
    EXPECT_EQ(plan.live_bytes, peak);
    EXPECT_LE(plan.bytes, peak + peak / 4);
  }
}

TEST(MemoryPlan, WhatALoopReadsOrFillsLivesThroughIt) {
  ir::SymbolTable table;
  const ir::Dim step = table.iteration(2);
  Program program = with_temporaries({1, 1, 1, 1});
  const auto looping = [&](std::vector<Step> body) {
    return Step{LoopStep{0, 2, std::move(body)}};
  };
  program.steps = {
      looping({touching({}, 0), touching({0}, 1), touching({1}, 2), touching({2}, 3)})};
  EXPECT_EQ(units(program), 2U);
  program.steps = {touching({}, 0),
                   looping({touching({0}, 1), touching({1}, 2), touching({2}, 3)})};
  EXPECT_EQ(units(program), 3U);
  program.steps = {
      looping({touching({}, 0, step), touching({0}, 1), touching({1}, 2), touching({2}, 3)})};
  EXPECT_EQ(units(program), 3U);
}

TEST(MemoryPlan, SpreadingUsesTheRoomThatLargeBuffersLeave) {
  Program program = with_temporaries({8, 8, 1, 1, 1, 1, 1});
  program.steps = {touching({}, 0)};
  for (BufferId id = 1; id < 7; ++id) program.steps.push_back(touching({id - 1}, id));
  const auto places_of_small_ones = [&](PlanOptions options) {
    const std::vector<size_t> offsets = MemoryPlanner(program, options).plan({}).buffers;
    return std::set(offsets.begin() + 2, offsets.end()).size();
  };
  EXPECT_EQ(places_of_small_ones({}), 2U);
  EXPECT_EQ(places_of_small_ones({.spread = true}), 5U);
  EXPECT_LE(units(program, {.spread = true}), 20U);
}

TEST(MemoryPlan, SmallBuffersRestInTheSlack) {
  // By resting, those of 25 take all of the 50 that a quarter allows.
  Program program = with_temporaries({175, 25, 25, 25, 25, 1, 1});
  program.steps = {touching({}, 0)};
  for (BufferId id = 1; id < 7; ++id) program.steps.push_back(touching({0}, id));
  const MemoryPlan plan =
      MemoryPlanner(program, {.spread = true, .slack = 8 * kBufferAlignment}).plan({});
  EXPECT_NE(plan.buffers[5], plan.buffers[6]);
  EXPECT_EQ(plan.bytes, 252 * kBufferAlignment);
}

TEST(MemoryPlan, ALargeWorkspaceDoesNotStopTheSpreading) {
  Program program = with_temporaries({1, 1, 1, 1});
  program.steps = {touching({}, 0), touching({0}, 1), touching({0}, 2), touching({0}, 3)};
  const std::vector<size_t> workspaces = {100 * kBufferAlignment, 0, 0, 0};
  const MemoryPlan plan = MemoryPlanner(program, {.spread = true}).plan({}, workspaces);
  EXPECT_EQ(std::set(plan.buffers.begin(), plan.buffers.end()).size(), 4U);
}

TEST(MemoryPlan, ATightPlanReusesAnInputUnlessItIsAnOutputToo) {
  Program program = with_temporaries({6, 2, 5});
  program.buffers[0].kind = Buffer::Kind::Input;
  program.buffers[2].kind = Buffer::Kind::Output;
  program.inputs = {{0}};
  program.outputs = {{2}};
  program.steps = {touching({0}, 1), touching({1}, 2)};
  const auto tight_units = [&] {
    const MemoryPlanner planner(program, {.place_ports = true});
    return planner.plan({}, {}, Room::Tight).bytes / kBufferAlignment;
  };
  EXPECT_EQ(tight_units(), 8U);
  program.outputs.push_back({0});
  EXPECT_EQ(tight_units(), 13U);
}

TEST(MemoryPlan, PortsAndWorkspaces) {
  Program program = with_temporaries({2, 1, 1, 1, 1, 3});
  program.buffers[0].kind = Buffer::Kind::Input;
  program.buffers[5].kind = Buffer::Kind::Output;
  program.inputs = {{0}};
  program.outputs = {{5}};
  for (BufferId id = 1; id < 6; ++id) program.steps.push_back(touching({id - 1}, id));
  EXPECT_EQ(units(program), 2U);
  EXPECT_EQ(units(program, {.place_ports = true}), 7U);

  const std::vector<size_t> workspaces = {0, 0, 1, 1, 0};
  const MemoryPlan plan = MemoryPlanner(program).plan({}, workspaces);
  EXPECT_EQ(plan.bytes, 3 * kBufferAlignment);
  EXPECT_EQ(plan.buffers[0], MemoryPlan::kNotPlaced);

  program.buffers[1].count = INT64_MAX;
  EXPECT_THROW(units(program), InputError);
}

}  // namespace
}  // namespace hotloop
