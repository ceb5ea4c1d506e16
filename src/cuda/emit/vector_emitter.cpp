#include "cuda/emit/vector_emitter.hpp"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "ir/shape.hpp"
#include "program/idioms.hpp"

namespace hotloop::cuda {

using ir::AtomKind;
using ir::Dim;
using ir::ScalarOp;
using Kind = Instruction::Kind;

namespace {

/// Beyond any axis of a kernel.
constexpr size_t kLaneAxis = 1000;

/// Whether a literal is likely to be a scale or a zero point of this one quantised layer. As
/// arguments, those let many layers share a compiled kernel.
bool is_layers_own(ir::Scalar number, const Kernel& kernel) {
  constexpr std::array kCommon = {0.0, 1.0, 127.0, -128.0, 255.0, 0x1.8p23};
  return (number.dtype == DType::Float32 || number.dtype == DType::Int32) &&
         product_dtype(kernel) == DType::Int32 &&
         std::ranges::count(kCommon, number.to_double()) == 0;
}

/// `fmaxf` passes over a NaN too. It would differ only if the literal were NaN or -0.
bool is_one_maximum(const Instruction& instruction, const Kernel& kernel) {
  if (!raises_to_least(kernel.instructions, instruction)) return false;
  const uint64_t bits = kernel.instructions[instruction.operands[2]].bits;
  const double least = ir::Scalar{DType::Float32, bits}.to_double();
  return bits == 0 || (least != 0 && !std::isnan(least));
}

bool divides_by_constant(const Instruction& instruction, const Kernel& kernel) {
  if (instruction.op != ScalarOp::Divide || instruction.dtype != DType::Float32) return false;
  const Instruction& divisor = kernel.instructions[instruction.operands[1]];
  const double number = ir::Scalar{DType::Float32, divisor.bits}.to_double();
  return divisor.kind == Kind::Literal && number >= 1 && number <= 0x1p40;
}

}  // namespace

std::string literal(ir::Scalar value) {
  static constexpr const char* kWords[] = {
      "", "unsigned char", "unsigned short", "", "unsigned", "", "", "", "unsigned long long"};
  return fmt::format("scalar::bitcast<{}, {}>({:#x}U)", type_name(value.dtype),
                     kWords[size_of(value.dtype)], value.bits);
}

std::string call(ScalarOp op, DType dtype, const std::string& operands) {
  return fmt::format("scalar::{}<{}>({})", ir::facts_of(op).function, type_name(dtype), operands);
}

int widest_lanes(const Kernel& kernel) {
  const bool is_narrow = std::ranges::any_of(kernel.instructions, [](const Instruction& each) {
    return is_byte(each.dtype) ? each.kind != Kind::Literal
                               : each.kind == Kind::Load && is_half(each.dtype);
  });
  return is_narrow ? 8 : 4;
}

int dividing(int64_t size, int most) {
  while (size % most != 0) most /= 2;
  return most;
}

VectorEmitter::VectorEmitter(Code& code, const Kernel& kernel, ir::Shape axes, int lanes)
    : code_(code),
      kernel_(kernel),
      axes_(std::move(axes)),
      lanes_(lanes),
      values_(kernel.instructions.size()) {}

Dim VectorEmitter::lane(int lanes) { return Dim::axis(kLaneAxis, lanes); }

Dim VectorEmitter::at_lane(const Dim& index, int lane) const {
  if (!index.mentions(AtomKind::Axis, kLaneAxis)) return index;
  return index.substitute([&](const ir::Atom& leaf) -> std::optional<Dim> {
    if (leaf.kind == AtomKind::Axis && leaf.id == kLaneAxis) return lane;
    return std::nullopt;
  });
}

bool VectorEmitter::is_packed(const Dim& offset) const {
  return lanes_ > 1 && ir::stride_along(offset, kLaneAxis).value_or(0).is(1) &&
         exact_div(at_lane(offset, 0), lanes_);
}

/// The instruction's index, with its gathered coordinates as they are at `lane`.
Dim VectorEmitter::located(const Instruction& instruction, int lane) {
  if (!instruction.index.is_indexed()) return instruction.index;
  return instruction.index.substitute([&](const ir::Atom& leaf) -> std::optional<Dim> {
    if (leaf.kind == AtomKind::Axis) return axes_[leaf.id];
    if (leaf.kind != AtomKind::Gathered) return std::nullopt;
    return code_.gathered(value(instruction.operands[leaf.id])[lane], leaf.operands[0]);
  });
}

bool VectorEmitter::is_alike(size_t instruction) {
  const Lanes& lanes = value(instruction);
  return std::ranges::count(lanes, lanes[0]) == lanes_;
}

Lanes VectorEmitter::load(const Instruction& instruction) {
  const std::string_view type = type_name(instruction.dtype);
  const std::string pointer = code_.pointer(instruction.buffer, instruction.dtype);
  const bool gathers_alike =
      std::ranges::all_of(instruction.operands, [&](size_t operand) { return is_alike(operand); });
  const Dim first = located(instruction, 0);
  Lanes lanes;
  if (gathers_alike && is_packed(first)) {
    const std::string pack = code_.name(
        "auto",
        fmt::format("load_pack<{}>({} + {})", lanes_, pointer, code_.index(at_lane(first, 0))));
    for (int lane = 0; lane < lanes_; ++lane)
      lanes.push_back(fmt::format("{}.lane[{}]", pack, lane));
    return lanes;
  }
  for (int lane = 0; lane < lanes_; ++lane) {
    const Dim offset = at_lane(gathers_alike ? first : located(instruction, lane), lane);
    lanes.push_back(code_.name(type, fmt::format("{}[{}]", pointer, code_.index(offset))));
  }
  return lanes;
}

std::string VectorEmitter::apply(const Instruction& instruction, int lane) {
  if (const auto x = argument_of_one_plus_erf(kernel_.instructions, instruction)) {
    return code_.name("float", fmt::format("one_plus_erf({})", value(*x)[lane]));
  }
  if (is_one_maximum(instruction, kernel_)) {
    const std::string x = value(instruction.operands[1])[lane];
    return code_.name("float",
                      fmt::format("fmaxf({}, {})", x, value(instruction.operands[2])[lane]));
  }
  Lanes operands;
  for (const size_t operand : instruction.operands) operands.push_back(value(operand)[lane]);
  if (divides_by_constant(instruction, kernel_))
    return code_.name("float", fmt::format("divide_by_constant({})", fmt::join(operands, ", ")));
  DType dtype = kernel_.instructions[instruction.operands.back()].dtype;
  if (instruction.op == ScalarOp::Cast || instruction.op == ScalarOp::Bitcast)
    dtype = instruction.dtype;
  if (instruction.op == ScalarOp::CheckIndex) operands.push_back(code_.fault());
  return code_.name(type_name(instruction.dtype),
                    call(instruction.op, dtype, fmt::to_string(fmt::join(operands, ", "))));
}

const Lanes& VectorEmitter::value(size_t position) {
  if (!values_[position].empty()) return values_[position];
  const Instruction& instruction = kernel_.instructions[position];
  Lanes lanes;
  if (instruction.kind == Kind::Load) lanes = load(instruction);
  for (int lane = static_cast<int>(lanes.size()); lane < lanes_; ++lane) {
    if (instruction.kind == Kind::Literal) {
      const ir::Scalar number{instruction.dtype, instruction.bits};
      lanes.push_back(is_layers_own(number, kernel_)
                          ? code_.number(number)
                          : code_.name(type_name(number.dtype), literal(number)));
    } else if (instruction.kind == Kind::Index) {
      lanes.push_back(code_.wide(at_lane(located(instruction, lane), lane)));
    } else {
      ensure(instruction.kind == Kind::Map, "reductions and products are supplied");
      lanes.push_back(apply(instruction, lane));
    }
  }
  return values_[position] = std::move(lanes);
}

void VectorEmitter::store(const Store& store) {
  const DType dtype = kernel_.instructions[store.value].dtype;
  const std::string pointer = code_.pointer(store.buffer, dtype);
  const Lanes& lanes = value(store.value);
  const auto offset_for = [&](int lane) {
    if (!store.gathered) return store.offset.substitute(axes_);
    return store.offset.substitute([&](const ir::Atom& leaf) -> std::optional<Dim> {
      if (leaf.kind == AtomKind::Axis) return axes_[leaf.id];
      if (leaf.kind != AtomKind::Gathered) return std::nullopt;
      return code_.gathered(value(*store.gathered)[lane], leaf.operands[0]);
    });
  };
  const Dim offset = offset_for(0);
  if ((!store.gathered || is_alike(*store.gathered)) && is_packed(offset)) {
    code_.line(fmt::format("store_pack<{}>({} + {}, {{{{{}}}}});", lanes_, pointer,
                           code_.index(at_lane(offset, 0)), fmt::join(lanes, ", ")));
    return;
  }
  for (int lane = 0; lane < (offset.mentions(AtomKind::Axis, kLaneAxis) ? lanes_ : 1); ++lane) {
    code_.line(fmt::format("{}[{}] = {};", pointer, code_.index(at_lane(offset_for(lane), lane)),
                           lanes[lane]));
  }
}

void VectorEmitter::prepare(const Store& store) {
  value(store.value);
  if (store.gathered) value(*store.gathered);
}

std::string VectorEmitter::address(size_t position) {
  const Instruction& instruction = kernel_.instructions[position];
  const std::string pointer = code_.pointer(instruction.buffer, instruction.dtype);
  return fmt::format("{} + {}", pointer, code_.index(at_lane(located(instruction, 0), 0)));
}

}  // namespace hotloop::cuda
