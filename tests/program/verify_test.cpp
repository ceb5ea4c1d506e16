// The verifier finds what it is there for. That it passes what is right, every other test shows.
#include "ir/verify.hpp"

#include <gtest/gtest.h>

#include "hotloop/error.hpp"
#include "ir/build.hpp"
#include "program/lower.hpp"
#include "program/verify.hpp"

namespace hotloop::test {
namespace {

using namespace ir;

const Type kMatrix{DType::Float32, {4, 6}};

void expect_broken(const auto& check, const std::string& rule) {
  try {
    check();
    ADD_FAILURE() << "nothing was found, and not that " << rule;
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find(rule), std::string::npos) << error.what();
  }
}

TEST(Verifier, FindsNodesThatBreakTheirContracts) {
  const Value x = input(0, kMatrix);
  const auto expect = [&](Primitive primitive, Values operands, Shape shape, const char* rule) {
    const Value y =
        make_node(std::move(primitive), std::move(operands), {{DType::Float32, std::move(shape)}});
    expect_broken([&] { verify(Graph{{kMatrix}, {y}}, "a pass"); }, rule);
  };
  expect(Input{1}, {}, {4, 6}, "the type that the graph gives it");
  expect(Map{ScalarOp::Abs}, {x}, {6, 4}, "operands have its shape");
  expect(Reindex{{Dim::axis(0, 4), Dim::axis(1, 6)}}, {x}, {4}, "only the result's axes");
  expect(Concat{0}, {x, x}, {9, 6}, "parts fill the result");
  expect(Reduce{ScalarOp::Add, {1}}, {x}, {4}, "reduced axes stay");
  expect(MatMul{}, {x, x}, {4, 6}, "one depth");
}

TEST(Verifier, FindsAPassThatChangesAnOutput) {
  const Value x = input(0, kMatrix);
  expect_broken(
      [&] {
        verify({{kMatrix}, {swap_axes(x, 0, 1)}}, {{kMatrix}, {x}}, "turn");
      },
      "turn changed the types");
}

TEST(Verifier, FindsBrokenPrograms) {
  const Program sound = lower({{kMatrix}, {abs(input(0, kMatrix))}}, {});
  const auto expect = [&](const auto& change, const char* rule) {
    Program program = sound;
    change(program, *kernel_of(program.steps.at(0)));
    expect_broken([&] { hotloop::verify(program); }, rule);
  };
  expect([](Program&, Kernel& kernel) { kernel.stores[0].offset = kernel.stores[0].offset + 1; },
         "an offset lies in its buffer");
  expect(
      [](Program& program, Kernel& kernel) { kernel.stores[0].buffer = program.inputs[0].buffer; },
      "inputs and constants are not written");
  expect([](Program& program,
            Kernel& kernel) { kernel.instructions[0].buffer = program.outputs[0].buffer; },
         "written before it is read");
  expect([](Program& program, Kernel&) { program.steps.clear(); }, "every output is written");
}

}  // namespace
}  // namespace hotloop::test
