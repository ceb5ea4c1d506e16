// The owner type of the libraries' handles and descriptors.
#pragma once

#include <memory>
#include <type_traits>

#include "cuda/driver/driver.hpp"

namespace hotloop::cuda {

/// Shared, since the plans that hold one are copied.
template <class Handle>
using SharedHandle = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// Calls `create(&handle, arguments...)` now, and `destroy(handle)` when the last owner is gone,
/// both in the current context.
template <class Handle, class Create, class Destroy, class... Arguments>
SharedHandle<Handle> make_handle(const Create& create, const Destroy& destroy,
                                 Arguments... arguments) {
  CUcontext context = nullptr;
  driver().cuCtxGetCurrent(&context);
  Handle handle = nullptr;
  create(&handle, arguments...);
  return {handle, [destroy, context](Handle owned) {
            const ContextScope scope(context);
            destroy.attempt(owned);
          }};
}

}  // namespace hotloop::cuda
