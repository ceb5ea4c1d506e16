#include "runtime/errors.hpp"

#include <new>
#include <stdexcept>

#include "base/fail.hpp"
#include "base/printable.hpp"

namespace hotloop::runtime {

void rethrow_for_caller() {
  constexpr const char* kNoMemory =
      "there is not enough host memory; use smaller inputs or a smaller model";
  try {
    throw;
  } catch (const std::bad_alloc&) {
    throw DeviceError(kNoMemory);
  } catch (const std::length_error&) {
    throw DeviceError(kNoMemory);
  } catch (Error& error) {
    reword(error, printable(error.what()));
    throw;
  }
}

}  // namespace hotloop::runtime
