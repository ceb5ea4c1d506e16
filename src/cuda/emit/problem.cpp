#include "cuda/emit/problem.hpp"

#include <fmt/format.h>
#include "cuda/emit/vector_emitter.hpp"
#include "ir/shape.hpp"

namespace hotloop::cuda {

using Kind = Instruction::Kind;

ProblemWriter::ProblemWriter(const Program& program, DType element, const Kernel& epilogue,
                             bool has_maps, RowGaps gaps)
    : code(program, Code::Sizes::Arguments),
      program_(program),
      epilogue_(epilogue),
      gaps_(std::move(gaps)) {
  code.open("struct Problem");
  code.line("using Index = ::Index;");
  type("Element", element);
  type("Sum", product_dtype(epilogue));
  code.line("const Arguments& arguments;");
  if (has_maps) {
    for (const char* name : {"a", "b"}) {
      code.add_tensor_map(name);
      code.line(fmt::format("const TensorMap* {0}_map() const {{ return &arguments.{0}; }}", name));
    }
  }
  size("rows", rows());
  {
    // Whether they equal the stride of a store is chance, and should make no new source.
    const auto own = code.spelling(Code::Sizes::OwnArguments);
    size("columns", epilogue.outer.back());
  }
  write_epilogue();
}

ir::Dim ProblemWriter::rows() const {
  return epilogue_.outer[epilogue_.outer.size() - 2] + gaps_.lines * gaps_.gap;
}

void ProblemWriter::size(std::string_view name, const ir::Dim& value, size_t parameters) {
  std::string list;
  for (size_t axis = 0; axis < parameters; ++axis)
    list += fmt::format("{}Index i{}", axis == 0 ? "" : ", ", axis);
  code.open(fmt::format("Index {}({}) const", name, list));
  code.line(fmt::format("return {};", code.index(value)));
  code.close();
}

void ProblemWriter::type(std::string_view name, DType dtype) {
  code.line(fmt::format("using {} = {};", name, operand_name(dtype)));
}

void ProblemWriter::operand(std::string_view name, const View& view, const ir::Shape& batch) {
  const DType dtype = program_.buffers[view.buffer].dtype;
  code.open(fmt::format("const {}* {}(Index batch) const", operand_name(dtype), name));
  code.unflatten("batch", batch, 0);
  const std::string offset =
      code.index(view.offset + ir::offset_at(ir::axes_of(batch), view.strides));
  code.line(fmt::format("return reinterpret_cast<const {}*>({}) + {};", operand_name(dtype),
                        code.pointer(view.buffer, dtype), offset));
  code.close();
}

void ProblemWriter::tiles(const ir::Shape& batch, int tile_rows, const ir::Dim& tile_columns) {
  const ir::Shape& outer = epilogue_.outer;
  const ir::Shape grid = {ir::count_of(batch), ir::ceil_div(rows(), tile_rows),
                          ir::ceil_div(outer.back(), tile_columns)};
  size("batches", grid[0]);
  size("tiles", ir::count_of(grid));
  code.open("Corner<Index> locate(Index number) const");
  const size_t first = grid[0].is(1) ? 1 : 0;
  code.unflatten("number", ir::Shape(grid.begin() + static_cast<int64_t>(first), grid.end()),
                 first);
  code.line(fmt::format("return {{{}, i1 * {}, i2 * {}}};", first == 1 ? "0" : "i0", tile_rows,
                        tile_columns.constant()));
  code.close();
}

void ProblemWriter::open_method(std::string_view result, std::string_view name,
                                std::string_view more_parameters) {
  const size_t rank = epilogue_.outer.size();
  const std::string row = fmt::format("i{}", rank - 2);
  code.open(fmt::format("{} {}(Index batch, Index {}, Index i{}{}) const", result, name, row,
                        rank - 1, more_parameters));
  if (gaps_.gap > 0) {  // A row in a gap loads what the one before the gap does.
    const std::string line = code.quotient(row, gaps_.line + gaps_.gap);
    const std::string length = code.index(gaps_.line);
    code.line(
        fmt::format("const Index along = {} - {} * ({} + {});", row, line, length, gaps_.gap));
    code.line(fmt::format("const bool exists = along < {};", length));
    code.line(fmt::format("{0} = {1} * {2} + lesser<Index>(along, {2} - 1);", row, line, length));
  }
  code.unflatten("batch", ir::Shape(epilogue_.outer.begin(), epilogue_.outer.end() - 2), 0);
}

void ProblemWriter::write_epilogue() {
  ir::Shape sizes = epilogue_.outer;
  int lanes = 4;
  while (!exact_div(sizes.back(), lanes)) lanes /= 2;
  sizes.back() = floor_div(sizes.back(), lanes);
  ir::Shape axes = ir::axes_of(sizes);
  axes.back() = axes.back() * lanes + VectorEmitter::lane(lanes);
  constant("kLanes", lanes);

  std::vector<EarlyLoad> loads;
  VectorEmitter probe(code, epilogue_, axes, lanes);
  code.open("struct Inputs");
  for (size_t position = 0; position < epilogue_.instructions.size(); ++position) {
    const Instruction& load = epilogue_.instructions[position];
    if (load.kind != Kind::Load || !load.operands.empty()) continue;
    const size_t bytes = size_of(load.dtype) * lanes;
    const bool as_words = size_of(load.dtype) < 4 && bytes % 4 == 0 && probe.is_packed(load);
    loads.push_back({position, load.index.mentions(ir::AtomKind::Axis, sizes.size() - 2),
                     as_words ? bytes / 4 : 0});
    code.line(fmt::format("Pack<{}, {}> load{};", as_words ? "unsigned" : type_name(load.dtype),
                          as_words ? bytes / 4 : lanes, position));
  }
  code.close(";");
  write_loads(loads, axes, lanes);
  write_finish(loads, axes, lanes);
}

void ProblemWriter::write_loads(std::span<const EarlyLoad> loads, const ir::Shape& axes,
                                int lanes) {
  open_method("void", "prefetch", "");
  VectorEmitter ahead(code, epilogue_, axes, lanes);
  for (const EarlyLoad& load : loads) {
    if (load.follows_row)
      code.line(fmt::format("prefetch_line({});", ahead.address(load.position)));
  }
  code.close();

  for (const bool by_row : {true, false}) {
    open_method("void", by_row ? "load_for_row" : "load_for_columns", ", Inputs& inputs");
    VectorEmitter loader(code, epilogue_, axes, lanes);
    for (const auto& [position, follows_row, words] : loads) {
      if (follows_row != by_row) continue;
      const std::string value =
          words != 0 ? fmt::format("load_pack<{}>(reinterpret_cast<const unsigned*>({}))", words,
                                   loader.address(position))
                     : fmt::format("{{{{{}}}}}", fmt::join(loader.value(position), ", "));
      code.line(fmt::format("inputs.load{} = {};", position, value));
    }
    code.close();
  }
}

void ProblemWriter::write_finish(std::span<const EarlyLoad> loads, const ir::Shape& axes,
                                 int lanes) {
  open_method("void", "finish",
              ", const Inputs& inputs, Pack<Sum, kLanes> product, Pack<Sum, kLanes> twin = {}");
  VectorEmitter finisher(code, epilogue_, axes, lanes);
  const auto supply = [&](size_t position, const std::string& pack) {
    Lanes names;
    for (int lane = 0; lane < lanes; ++lane)
      names.push_back(fmt::format("{}.lane[{}]", pack, lane));
    finisher.set(position, std::move(names));
  };
  const std::vector<Instruction>& instructions = epilogue_.instructions;
  for (const auto& [position, follows_row, words] : loads) {
    const std::string pack = fmt::format("inputs.load{}", position);
    supply(position,
           words == 0
               ? pack
               : code.name("auto", fmt::format("scalar::bitcast<Pack<{}, kLanes>>({})",
                                               type_name(instructions[position].dtype), pack)));
  }
  for (size_t position = 0; position < instructions.size(); ++position) {
    if (instructions[position].kind != Kind::Product) continue;
    supply(position, instructions[position].bits == 0 ? "product" : "twin");
  }
  if (gaps_.gap > 0) {
    for (const Store& store : epilogue_.stores) finisher.prepare(store);
    code.line("if (!exists) return;");
  }
  for (const Store& store : epilogue_.stores) finisher.store(store);
  code.close();
}

bool multiplies_plainly(DType element, const EmitContext& context) {
  if (element == DType::Float64) return true;
  if (element == DType::Float32 && context.precision == Precision::FP32) return true;
  return !context.device.mma && (element == DType::Float32 || element == DType::BFloat16);
}

Generated ProblemWriter::finish(const std::string& name, int threads, int blocks,
                                std::string_view statement, std::string_view header) {
  constant("kThreads", threads);
  code.close(";\n");
  code.open(fmt::format("HOTLOOP_KERNEL({}, {}, {})", name, threads, blocks));
  code.line("const Problem problem{arguments};");
  code.line(statement);
  code.close();
  return code.finish(name, header);
}

}  // namespace hotloop::cuda
