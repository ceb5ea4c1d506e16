#include <array>

#include <utility>
#include "base/dump.hpp"
#include "ir/print.hpp"
#include "ir/verify.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {
namespace {

struct Pass {
  const char* name;
  ir::Graph (*run)(const ir::Graph&, const Target&);
};

constexpr std::array kPipeline = {
    Pass{"unify_sizes", unify_sizes},
    Pass{"simplify", simplify},
    Pass{"recognize_attention", recognize_attention},
    Pass{"legalize_attention", legalize_attention},
    Pass{"legalize_appends", legalize_appends},
    Pass{"hoist_products", hoist_products},
    Pass{"quantize_products", quantize_products},
    Pass{"shorten_requantizing", shorten_requantizing},
    Pass{"pad_channels", pad_channels},
    Pass{"merge_siblings", merge_siblings},
    Pass{"legalize_convolutions", legalize_convolutions},
    Pass{"legalize_packed_matmuls", legalize_packed_matmuls},
    Pass{"legalize_matmuls", legalize_matmuls},
    Pass{"legalize_prefixes", legalize_prefixes},
    Pass{"split_reductions", split_reductions},
    Pass{"simplify", simplify},
};

}  // namespace

ir::Graph run_all(ir::Graph graph, const Target& target, FloatReasons& reasons) {
  dump("imported.txt", [&] { return ir::str(graph); });
  if (ir::is_verifying()) ir::verify(graph, "the import");
  for (const Pass& pass : kPipeline) {
    const ir::Graph before = std::exchange(graph, pass.run(graph, target));
    dump(std::string(pass.name) + ".txt", [&] { return ir::str(graph); });
    if (ir::is_verifying()) ir::verify(graph, before, pass.name);
    if (pass.run == quantize_products) reasons = float_reasons(before, target);
  }
  return graph;
}

}  // namespace hotloop::passes
