#include "cuda/emit/code.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "base/dtype.hpp"
#include "base/fail.hpp"

namespace hotloop::cuda {

using ir::AtomKind;
using ir::Dim;
using Kind = Generated::Field::Kind;

namespace {

constexpr size_t kTensorMapBytes = 128;
constexpr int64_t kLargestSharedLiteral = 8;

}  // namespace

std::string_view type_name(DType dtype) {
  static constexpr std::array<std::string_view, 13> kNames = {"bool",
                                                              "signed char",
                                                              "short",
                                                              "int",
                                                              "long long",
                                                              "unsigned char",
                                                              "unsigned short",
                                                              "unsigned",
                                                              "unsigned long long",
                                                              "Half",
                                                              "BFloat",
                                                              "float",
                                                              "double"};
  return kNames.at(static_cast<size_t>(is_narrow(dtype) ? DType::UInt8 : dtype));
}

std::string_view operand_name(DType dtype) {
  return dtype == DType::Float8E4M3FN ? "Float8" : type_name(dtype);
}

int64_t common_factor(const Dim& size) {
  int64_t factor = 1;
  while (factor < 16 && ir::mod(size, 2 * factor).is(0)) factor *= 2;
  return factor;
}

int64_t steady_factor(const Dim& size, const Program& program, Symbols symbols) {
  return program.is_bounded(size) ? common_factor(size) : size.evaluate({symbols});
}

Launch Generated::launch(Symbols symbols, const Addresses& addresses) const {
  Launch launch{source};
  launch.arguments.resize(bytes);
  for (const Field& field : fields) {
    const auto put = [&](auto value) {
      std::memcpy(&launch.arguments[field.offset], &value, sizeof(value));
    };
    if (field.is_live) {
      const SizeForm form = field.kind == Kind::Divisor ? SizeForm::Divisor : SizeForm::Number;
      LiveSizes* const table = addresses.live_sizes;
      put(table != nullptr ? addresses.live_table + table->offset_of(form, field.value) : 0);
      continue;
    }
    const int64_t value = field.value.evaluate({symbols});
    switch (field.kind) {
      case Kind::Map: break;
      case Kind::Buffer:
        put(field.buffer == kWorkspace ? addresses.workspace : addresses.buffers[field.buffer]);
        break;
      case Kind::Fault: put(addresses.fault); break;
      case Kind::Int32: put(static_cast<int32_t>(value)); break;
      case Kind::Int64: put(value); break;
      case Kind::Divisor: put(encode_size(SizeForm::Divisor, value)); break;
    }
  }
  return launch;
}

Code::Code(const Program& program, Sizes sizes)
    : program_(program), wide_(program.wide_indices), sizes_(sizes), scopes_(1) {}

void Code::line(std::string_view text) {
  text_.append(2 * (scopes_.size() - 1), ' ').append(text).push_back('\n');
}

void Code::open(std::string_view heading) {
  line(fmt::format("{} {{", heading));
  scopes_.emplace_back();
}

void Code::close(std::string_view trailer) {
  scopes_.pop_back();
  line(fmt::format("}}{}", trailer));
}

std::string Code::name(std::string_view type, const std::string& expression) {
  const std::string key = fmt::format("{} {}", type, expression);
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(key); found != scope.end()) return found->second;
  }
  const std::string variable = fmt::format("v{}", names_++);
  line(fmt::format("const {} {} = {};", type, variable, expression));
  return scopes_.back()[key] = variable;
}

std::string Code::field(Generated::Field field, std::string_view type, size_t size) {
  field.is_live = program_.is_bounded(field.value);
  const std::string name = fmt::format("a{}", fields_.size());
  const bool is_own = sizes_ == Sizes::OwnArguments && field.kind != Kind::Buffer;
  const auto [known, is_new] =
      fields_.try_emplace(is_own ? name
                                 : fmt::format("{} {} {} {}", static_cast<int>(field.kind), type,
                                               field.buffer, field.value.hash()),
                          name);
  if (is_new) {
    if (field.is_live) size = sizeof(uint64_t);
    const size_t alignment =
        field.kind == Kind::Divisor && !field.is_live ? sizeof(uint32_t) : size;
    field.offset = (generated_.bytes + alignment - 1) / alignment * alignment;
    generated_.bytes = field.offset + size;
    generated_.fields.push_back(field);
    declarations_ +=
        fmt::format("  {}{} {};\n", type, field.is_live ? " const*" : "", known->second);
  }
  return fmt::format("arguments.{}{}", known->second, field.is_live ? "[0]" : "");
}

std::string Code::size(const Dim& value) {
  const int64_t constant = value.constant();
  const bool is_small = sizes_ == Sizes::Arguments && constant <= kLargestSharedLiteral;
  if (value.is_constant() && (sizes_ == Sizes::Literal || is_small)) {
    return wide_ ? wide(value) : std::to_string(static_cast<int32_t>(constant));
  }
  return wide_ ? field({.kind = Kind::Int64, .value = value}, "long long", 8)
               : field({.kind = Kind::Int32, .value = value}, "int", 4);
}

std::string Code::wide(const Dim& value) {
  if (value.is(INT64_MIN)) return "(-1LL - 0x7fffffffffffffffLL)";
  if (value.is_constant()) return fmt::format("{}LL", value.constant());
  if (value.is_indexed()) return name("long long", index(value));
  return field({.kind = Kind::Int64, .value = value}, "long long", 8);
}

std::string Code::quotient(const std::string& number, const Dim& divisor) {
  if (divisor.is(1) && (wide_ || sizes_ != Sizes::OwnArguments)) return number;
  if (wide_ || (divisor.is_constant() && sizes_ == Sizes::Literal)) {
    return name("Index", fmt::format("Index(Unsigned({}) / {})", number, size(max(divisor, 1))));
  }
  return name("Index", fmt::format("divide({}, {})", number,
                                   field({.kind = Kind::Divisor, .value = divisor}, "Divisor", 8)));
}

std::string Code::atom(const ir::Atom& atom) {
  if (atom.kind == AtomKind::Axis) return fmt::format("i{}", atom.id);
  if (atom.kind == AtomKind::Gathered)
    return name("Index", fmt::format("Index({})", gathered_[atom.id]));
  ensure(atom.kind != AtomKind::Call, "host functions take no coordinates");
  const Dim& left = atom.operands[0];
  const Dim& right = atom.operands[1];
  const std::string a = index(left);
  if (atom.kind == AtomKind::Min || atom.kind == AtomKind::Max) {
    return name("Index",
                fmt::format("{}<Index>({}, {})", atom.kind == AtomKind::Min ? "lesser" : "greater",
                            a, index(right)));
  }
  const std::string whole =
      !right.is_indexed() && proven_at_most(0, left)
          ? quotient(a, right)
          : name("Index", fmt::format("floor_divide<Index>({}, {})", a, index(right)));
  if (atom.kind == AtomKind::FloorDiv) return whole;
  return name("Index", fmt::format("{} - {} * {}", a, whole, index(right)));
}

std::string Code::index(const Dim& value) {
  if (!value.is_indexed()) return size(value);
  // Each product of coordinates is multiplied by one size, which the host works out.
  std::map<std::string, Dim> scales;
  for (const ir::Term& term : value.terms()) {
    ir::Term fixed{};
    std::string coordinates;
    for (const auto& factor : term.factors) {
      if (factor->is_indexed()) {
        coordinates += (coordinates.empty() ? "" : " * ") + atom(*factor);
      } else {
        fixed.factors.push_back(factor);
      }
    }
    scales[coordinates] = scales[coordinates] + Dim::of(fixed, term.coefficient);
  }
  const Dim offset = scales[""] + value.constant();
  scales.erase("");
  std::string sum;
  for (const auto& [coordinates, scale] : scales) {
    sum += (sum.empty() ? "" : " + ") + coordinates + (scale.is(1) ? "" : " * " + size(scale));
  }
  if (sum.find(' ') != std::string::npos) sum = name("Index", sum);
  return offset.is(0) ? sum : name("Index", sum + " + " + size(offset));
}

void Code::unflatten(std::string position, const ir::Shape& sizes, size_t first_axis) {
  for (size_t axis = sizes.size(); axis-- > 1;) {
    const std::string rest = quotient(position, sizes[axis]);
    line(fmt::format("const Index i{} = {} - {} * {};", first_axis + axis, position, rest,
                     size(sizes[axis])));
    position = rest;
  }
  if (!sizes.empty()) line(fmt::format("const Index i{} = {};", first_axis, position));
}

Dim Code::gathered(const std::string& name, const Dim& extent) {
  auto known = std::ranges::find(gathered_, name);
  if (known == gathered_.end()) known = gathered_.insert(known, name);
  return Dim::gathered(known - gathered_.begin(), extent);
}

std::string Code::pointer(BufferId buffer, DType dtype) {
  if (const auto found = redirections_.find(buffer); found != redirections_.end())
    return found->second;
  return field({.kind = Kind::Buffer, .buffer = buffer}, fmt::format("{}*", type_name(dtype)), 8);
}

std::string Code::number(ir::Scalar value) {
  return field({.kind = Kind::Int32, .value = static_cast<int32_t>(value.bits)},
               type_name(value.dtype), 4);
}

std::string Code::fault() { return field({.kind = Kind::Fault}, "int*", 8); }

void Code::add_tensor_map(std::string_view name) {
  generated_.fields.push_back({Kind::Map, generated_.bytes});
  generated_.bytes += kTensorMapBytes;
  declarations_ += fmt::format("  TensorMap {};\n", name);
}

Generated Code::finish(std::string kernel, std::string_view header) {
  const bool has_maps = !generated_.fields.empty() && generated_.fields[0].kind == Kind::Map;
  const size_t alignment = has_maps ? 64 : 8;
  generated_.bytes = (generated_.bytes + alignment - 1) / alignment * alignment;
  const std::string_view index_type = wide_ ? "long long" : "int";
  generated_.source = std::make_shared<Source>(
      Source{std::move(kernel),
             fmt::format("#include \"{}\"\n\nusing Index = {};\nusing Unsigned = unsigned {};\n\n"
                         "struct Arguments {{\n{}}};\n\n{}",
                         header, index_type, index_type, declarations_, text_)});
  return std::move(generated_);
}

}  // namespace hotloop::cuda
