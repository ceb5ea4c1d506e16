# Finds what the build takes from the distribution. If anything is missing, one message has the
# command that installs all of it.

set(missing_packages "")

# Notes `package` as missing unless each of the variables after it is true.
macro(needs package)
  foreach(found ${ARGN})
    if(NOT ${found})
      list(APPEND missing_packages ${package})
      break()
    endif()
  endforeach()
endmacro()

find_path(BEAST_INCLUDE boost/beast/http.hpp)
needs(libboost-dev BEAST_INCLUDE)

find_package(CLI11 QUIET)
needs(libcli11-dev CLI11_FOUND)

# Debian's package configuration for oneDNN fails without OpenCL's development files.
find_library(DNNL_LIBRARY dnnl)
find_path(DNNL_INCLUDE dnnl.hpp)
needs(libdnnl-dev DNNL_LIBRARY DNNL_INCLUDE)

find_package(fmt QUIET)
needs(libfmt-dev fmt_FOUND)

find_library(MINIZIP_LIBRARY minizip)
find_package(ZLIB QUIET)
needs(libminizip-dev MINIZIP_LIBRARY)
needs(zlib1g-dev ZLIB_FOUND)

find_package(OpenMP QUIET)
needs(libomp-dev OpenMP_CXX_FOUND)  # GCC brings its own.

find_path(PROTOZERO_INCLUDE protozero/pbf_reader.hpp)
needs(libprotozero-dev PROTOZERO_INCLUDE)

find_library(XXHASH_LIBRARY xxhash)
needs(libxxhash-dev XXHASH_LIBRARY)

find_path(JSON_INCLUDE nlohmann/json.hpp)
needs(nlohmann-json3-dev JSON_INCLUDE)

if(HOTLOOP_TESTS)
  find_package(GTest QUIET)
  needs(libgtest-dev GTest_FOUND)
endif()

if(HOTLOOP_PYTHON)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
  needs(python3-dev Python_Development.Module_FOUND)
endif()

if(missing_packages)
  list(JOIN missing_packages " " names)
  message(FATAL_ERROR "hotloop needs packages that are not installed. On Debian or Ubuntu, run:\n"
                      "  sudo apt-get install ${names}\n")
endif()

find_package(Threads REQUIRED)
