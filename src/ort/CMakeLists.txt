# libonnxruntime.so: ONNX Runtime's C ABI over hotloop's public API.
set(newest_version 32)

add_library(hotloop_ort SHARED binding.cpp memory.cpp options.cpp policy.cpp profile.cpp
            session.cpp session_entries.cpp table.cpp types.cpp values.cpp)
set_target_properties(hotloop_ort PROPERTIES OUTPUT_NAME onnxruntime SOVERSION 1
                      CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(hotloop_ort PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(hotloop_ort PRIVATE HOTLOOP_VERSION="${PROJECT_VERSION}"
                           HOTLOOP_ORT_NEWEST_VERSION=${newest_version}
                           HOTLOOP_ORT_RELEASE="1.${newest_version}.0")
target_link_libraries(hotloop_ort PRIVATE hotloop fmt::fmt)

# A program that was linked against ONNX Runtime asks the loader for a symbol version named after
# that release. Each such version is declared, empty; the unversioned symbols then satisfy it.
set(versions "")
foreach(minor RANGE 1 ${newest_version})
  foreach(patch RANGE 9)
    string(APPEND versions "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT versions.map CONTENT "${versions}")
target_link_options(hotloop_ort PRIVATE LINKER:--exclude-libs,ALL
                    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/versions.map)

# In a folder of its own, so that installing hotloop never replaces a real ONNX Runtime.
install(TARGETS hotloop_ort LIBRARY DESTINATION lib/hotloop)

# Where onnxruntime-genai looks for it, in the package that answers to the name onnxruntime.
if(SKBUILD)
  install(PROGRAMS $<TARGET_FILE:hotloop_ort> DESTINATION hotloop/ort/capi COMPONENT python)
endif()
