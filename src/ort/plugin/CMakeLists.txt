# libhotloop_plugin.so: hotloop as an execution provider that ONNX Runtime loads. It needs ONNX
# Runtime's headers to build, and links nothing of it.
option(HOTLOOP_REQUIRE_PLUGIN "Fail if the plug-in for ONNX Runtime cannot be built" OFF)

function(require_onnxruntime_24 result folder)
  file(STRINGS ${folder}/onnxruntime_c_api.h version REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" version "${version}")
  if(NOT version GREATER_EQUAL 24)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_path(HOTLOOP_ORT_INCLUDE onnxruntime_c_api.h VALIDATOR require_onnxruntime_24
          HINTS ENV ORT_PREFIX ENV CONDA_PREFIX
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session onnxruntime)

if(NOT HOTLOOP_ORT_INCLUDE)
  set(level STATUS)
  if(HOTLOOP_REQUIRE_PLUGIN)
    set(level FATAL_ERROR)
  endif()
  message(${level} "The headers of ONNX Runtime 1.24 or later were not found, so its plug-in is not "
                   "built. Set ORT_PREFIX to a release of it, or install micromamba and run make.")
  return()
endif()

add_library(hotloop_plugin MODULE factory.cpp gpu_memory.cpp part.cpp partition.cpp provider.cpp
            translate.cpp weights.cpp ../policy.cpp)
set_target_properties(hotloop_plugin PROPERTIES CXX_VISIBILITY_PRESET hidden
                      VISIBILITY_INLINES_HIDDEN ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(hotloop_plugin PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROTOZERO_INCLUDE})
target_include_directories(hotloop_plugin SYSTEM PRIVATE ${HOTLOOP_ORT_INCLUDE})
target_compile_definitions(hotloop_plugin PRIVATE HOTLOOP_VERSION="${PROJECT_VERSION}")
target_link_libraries(hotloop_plugin PRIVATE hotloop fmt::fmt)

# It stays in the process when it is unregistered, since its idle threads do.
target_link_options(hotloop_plugin PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)

if(SKBUILD)
  install(TARGETS hotloop_plugin LIBRARY DESTINATION hotloop COMPONENT python)
else()
  install(TARGETS hotloop_plugin LIBRARY DESTINATION lib/hotloop)
endif()
