// The text of a kernel as it is written, and the arguments that the text turns out to need.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/scoped_value.hpp"
#include "cuda/emit/launch.hpp"

namespace hotloop::cuda {

/// Stands for the step's workspace wherever a buffer is named.
inline constexpr BufferId kWorkspace = SIZE_MAX;

/// The type's name in kernels.
std::string_view type_name(DType dtype);

/// The same for an operand of a product, where float8 is more than a byte to be moved.
std::string_view operand_name(DType dtype);

/// What divides `size` in this binding: its value, or if it is bounded, a power of two that divides
/// it at all sizes.
int64_t steady_factor(const ir::Dim& size, const Program& program, Symbols symbols);

/// The largest power of two up to 16 that divides `size` at all sizes.
int64_t common_factor(const ir::Dim& size);

/// A kernel's source, and how to fill in its Arguments.
struct Generated {
  struct Field {
    enum class Kind : uint8_t { Map, Buffer, Fault, Int32, Int64, Divisor };
    Kind kind;
    size_t offset;
    BufferId buffer = 0;
    ir::Dim value;
    bool is_live = false;  ///< The argument points to the value, among the LiveSizes.
  };

  std::shared_ptr<const Source> source;
  std::vector<Field> fields;
  size_t bytes = 0;

  /// A launch with its source and arguments set. Tensor maps come first, 128 bytes each.
  Launch launch(Symbols symbols, const Addresses& addresses) const;
};

/// Generates each form of a step's kernel once.
template <class Form>
class Forms {
 public:
  template <class Generate>
  const Generated& get(const Form& form, const Generate& generate) const {
    const std::lock_guard lock(mutex_);
    auto found = generated_.find(form);
    if (found == generated_.end()) found = generated_.emplace(form, generate()).first;
    return found->second;
  }

  /// As StepKernels::lasting_variant.
  size_t lasting_variant(const Form& form) const {
    const std::lock_guard lock(mutex_);
    if (std::ranges::count(lasting_, form) == 0) lasting_.push_back(form);
    return kFirstLastingVariant + (std::ranges::find(lasting_, form) - lasting_.begin());
  }

  /// The reverse. Nothing for any other variant.
  std::optional<Form> lasting(size_t variant) const {
    if (variant < kFirstLastingVariant) return std::nullopt;
    const std::lock_guard lock(mutex_);
    return lasting_.at(variant - kFirstLastingVariant);
  }

 private:
  mutable std::mutex mutex_;
  mutable std::vector<Form> lasting_;
  mutable std::map<Form, Generated> generated_;
};

/// Axis `n` of an expression is the variable `i<n>`, which the caller declares. The kernel's
/// argument struct is in scope as `arguments`, and the type of offsets is `Index`.
class Code {
 public:
  enum class Sizes : uint8_t {
    Literal,
    Arguments,  ///< Large constants too, so that layers of many sizes share one compiled kernel.
    /// Each use of a size is an argument, so that sizes which happen to be equal or small make no
    /// new source. It hides from the compiler what is common to two expressions.
    OwnArguments,
  };

  explicit Code(const Program& program, Sizes sizes = Sizes::Literal);

  /// Spells sizes in another way while the result lives.
  [[nodiscard]] ScopedValue<Sizes> spelling(Sizes sizes) { return {sizes_, sizes}; }

  void line(std::string_view text);

  /// Starts a block after `heading`. What is named inside is forgotten at `close`.
  void open(std::string_view heading);
  void close(std::string_view trailer = "");

  /// A constant that holds `expression`, new unless one is in scope.
  std::string name(std::string_view type, const std::string& expression);

  /// The value as an Index.
  std::string index(const ir::Dim& value);

  /// The value as a long long, with all its bits if it mentions no coordinate.
  std::string wide(const ir::Dim& value);

  /// Quotient of a non-negative Index by a size.
  std::string quotient(const std::string& number, const ir::Dim& divisor);

  /// Declares the axes from `first_axis` on as the row-major coordinates of `position` in `sizes`.
  void unflatten(std::string position, const ir::Shape& sizes, size_t first_axis);

  /// A coordinate that stands for the variable `name`.
  ir::Dim gathered(const std::string& name, const ir::Dim& extent);

  std::string pointer(BufferId buffer, DType dtype);

  /// From now on, `pointer` gives `variable` for this buffer.
  void redirect(BufferId buffer, std::string variable) {
    redirections_[buffer] = std::move(variable);
  }

  /// An argument that holds a float32 or an int32.
  std::string number(ir::Scalar value);

  std::string fault();

  /// Must come before any other argument.
  void add_tensor_map(std::string_view name);

  /// `kernel` is the function's name, which the text has used in HOTLOOP_KERNEL.
  Generated finish(std::string kernel, std::string_view header = "prelude.cuh");

 private:
  std::string field(Generated::Field field, std::string_view type, size_t size);
  std::string size(const ir::Dim& value);
  std::string atom(const ir::Atom& atom);

  const Program& program_;
  bool wide_;
  Sizes sizes_;
  std::map<BufferId, std::string> redirections_;
  Generated generated_;
  std::string declarations_;
  std::string text_;
  std::map<std::string, std::string> fields_;
  std::vector<std::map<std::string, std::string>> scopes_;
  std::vector<std::string> gathered_;
  size_t names_ = 0;
};

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace hotloop::cuda
