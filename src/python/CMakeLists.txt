find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(hotloop_python STABLE_ABI NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS
                    arrays.cpp batches.cpp dlpack.cpp feed.cpp gil.cpp gpu_array.cpp module.cpp
                    state.cpp ../ort/policy.cpp)
target_include_directories(hotloop_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(hotloop_python PRIVATE HOTLOOP_VERSION="${PROJECT_VERSION}")
target_link_libraries(hotloop_python PRIVATE hotloop fmt::fmt Python::NumPy)
target_link_options(hotloop_python PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS hotloop_python LIBRARY DESTINATION hotloop COMPONENT python)

# Links to the Python sources beside the module make <build>/python an importable tree.
set(package ${PROJECT_BINARY_DIR}/python/hotloop)
set_target_properties(hotloop_python PROPERTIES OUTPUT_NAME _core
                      LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB python_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/hotloop/*.py
     ${PROJECT_SOURCE_DIR}/python/hotloop/ort ${PROJECT_SOURCE_DIR}/python/hotloop/ray)
foreach(source IN LISTS python_sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

if(TARGET hotloop_plugin)
  add_dependencies(hotloop_python hotloop_plugin)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib/libhotloop_plugin.so ${package}/libhotloop_plugin.so
       SYMBOLIC)
endif()
