file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(hotloop_cli ${sources})
set_target_properties(hotloop_cli PROPERTIES OUTPUT_NAME hotloop
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_include_directories(hotloop_cli PRIVATE ${PROJECT_SOURCE_DIR}/src ${JSON_INCLUDE} ${BEAST_INCLUDE})
target_compile_definitions(hotloop_cli PRIVATE HOTLOOP_VERSION="${PROJECT_VERSION}")
target_compile_options(hotloop_cli PRIVATE -fopenmp-simd)
target_link_libraries(hotloop_cli PRIVATE hotloop fmt::fmt CLI11::CLI11 ${MINIZIP_LIBRARY})
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)  # CLI11 is slow to optimise.
set_source_files_properties(serve/http.cpp PROPERTIES COMPILE_OPTIONS -O1)  # So is Beast.

if(SKBUILD)
  install(TARGETS hotloop_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
else()
  install(TARGETS hotloop_cli)
endif()
