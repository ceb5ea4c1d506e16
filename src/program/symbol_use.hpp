// Which steps change with the sizes of a call.
#pragma once

#include <functional>
#include "program/program.hpp"

namespace hotloop {

/// Whether any size, stride or offset in the step passes the test.
bool has_size(const Step& step, const std::function<bool(const ir::Dim&)>& test);

/// Whether any size, stride or offset of the step, or of those inside it, mentions a symbol.
bool uses_symbols(const Step& step);

/// The ids of those symbols.
std::vector<size_t> symbols_in(const Step& step);

/// The same, for the program's bounded symbols alone.
bool uses_bounded_sizes(const Step& step, const Program& program);

}  // namespace hotloop
