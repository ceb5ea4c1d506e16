cmake_minimum_required(VERSION 3.25)

find_program(ANY_COMPILER NAMES c++ g++ clang++ NO_CACHE)
if(NOT ANY_COMPILER AND NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  message(FATAL_ERROR "hotloop needs a C++ compiler. On Debian or Ubuntu, run:\n"
                      "  sudo apt-get install g++\n")
endif()

project(hotloop VERSION 0.1.0 LANGUAGES CXX)

option(HOTLOOP_TESTS "Build the C++ tests" OFF)
option(HOTLOOP_PYTHON "Build the Python extension" OFF)
option(HOTLOOP_REQUIRE_CUDA "Fail if the CUDA back end cannot be built" OFF)
set(HOTLOOP_SANITIZE "" CACHE STRING "What to give to -fsanitize=")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O1")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition)
if(HOTLOOP_SANITIZE)
  add_compile_options(-fsanitize=${HOTLOOP_SANITIZE} -fno-sanitize-recover=all -g1
                      $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${HOTLOOP_SANITIZE})
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
                                  CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
  add_compile_options($<IF:$<CXX_COMPILER_ID:GNU>,-fpch-preprocess,SHELL:-Xclang\ -fno-pch-timestamp>)
endif()

include(cmake/dependencies.cmake)

# The compiler's sources are built for a short build; the directories that hold hot loops ask for
# more optimisation in their own CMakeLists.txt.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
     src/base/*.cpp src/ir/*.cpp src/onnx/*.cpp src/passes/*.cpp src/program/*.cpp
     src/runtime/*.cpp)
add_library(hotloop STATIC ${sources})
add_library(hotloop::hotloop ALIAS hotloop)
target_include_directories(hotloop PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           PRIVATE src ${JSON_INCLUDE} ${PROTOZERO_INCLUDE})
target_compile_features(hotloop PUBLIC cxx_std_20)
target_compile_definitions(hotloop PRIVATE HOTLOOP_VERSION="${PROJECT_VERSION}")
target_link_libraries(hotloop PRIVATE fmt::fmt Threads::Threads ${XXHASH_LIBRARY} ${CMAKE_DL_LIBS})

# Without this, a third of the time to compile a file goes into the standard headers.
target_precompile_headers(hotloop PRIVATE <algorithm> <array> <atomic> <chrono> <cmath> <filesystem>
                          <functional> <future> <map> <memory> <mutex> <numeric> <optional> <set>
                          <span> <unordered_map> <variant> <vector> <fmt/format.h>)

# The report's page, as a string literal.
set(page_source ${PROJECT_SOURCE_DIR}/src/runtime/explain/report.html)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_source})
file(READ ${page_source} page)
file(CONFIGURE OUTPUT generated/report.html.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
set_source_files_properties(src/runtime/explain/json.cpp PROPERTIES
                            INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)

add_subdirectory(src/cpu)
add_subdirectory(src/cuda)
add_subdirectory(src/cli)
add_subdirectory(src/ort)
add_subdirectory(src/ort/plugin)
include(cmake/install.cmake)

if(HOTLOOP_REQUIRE_CUDA AND NOT HOTLOOP_CUDA_INCLUDES)
  message(FATAL_ERROR "The headers of CUDA 13 were not found. Set CUDA_HOME, or give make "
                      "CUDA_WHEELS=1.")
endif()

if(HOTLOOP_PYTHON)
  add_subdirectory(src/python)
endif()

if(HOTLOOP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
