# Only CUDA's headers are needed to build: the driver and the libraries are loaded at run time.
option(HOTLOOP_CUDA "Build the CUDA back end if CUDA's headers are found" ON)

function(require_cuda_13 result folder)
  set(version 0)
  if(EXISTS ${folder}/cuda.h)
    file(STRINGS ${folder}/cuda.h version REGEX "^#define CUDA_VERSION ")
    string(REGEX MATCH "[0-9]+" version "${version}")
  endif()
  if(NOT version GREATER_EQUAL 13000)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# A toolkit, or else the wheels that pip has put among the build's Python packages.
find_path(HOTLOOP_CUDA_INCLUDE nvrtc.h VALIDATOR require_cuda_13
          HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
find_path(HOTLOOP_CUDA_INCLUDE nvrtc.h VALIDATOR require_cuda_13 PATH_SUFFIXES nvidia/cu13/include)

file(GLOB_RECURSE emitters CONFIGURE_DEPENDS emit/*.cpp)
file(GLOB_RECURSE runtime CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM runtime ${emitters} ${CMAKE_CURRENT_SOURCE_DIR}/absent.cpp)
target_sources(hotloop PRIVATE ${emitters})

if(NOT HOTLOOP_CUDA OR NOT HOTLOOP_CUDA_INCLUDE)
  message(STATUS "The headers of CUDA 13 were not found: building without the CUDA back end")
  target_sources(hotloop PRIVATE absent.cpp)
  return()
endif()

file(GLOB headers CONFIGURE_DEPENDS kernels/*.cuh)
list(APPEND headers ${PROJECT_SOURCE_DIR}/src/ir/scalar_functions.hpp
     ${PROJECT_SOURCE_DIR}/src/ir/boxes.hpp)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded} "-DHEADERS=${headers}"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/jit/embed.cmake
  DEPENDS ${headers} jit/embed.cmake
  VERBATIM)
add_custom_target(embed_kernels DEPENDS ${embedded})
add_dependencies(hotloop embed_kernels)

target_sources(hotloop PRIVATE ${runtime} ${embedded})

# NVIDIA's wheels keep cuDNN's headers in a folder of their own.
set(includes ${HOTLOOP_CUDA_INCLUDE} ${HOTLOOP_CUDA_INCLUDE}/../../cudnn/include)
if(EXISTS ${HOTLOOP_CUDA_INCLUDE}/../../cublas/include)  # So does CUDA 12's cuBLASLt.
  list(APPEND includes ${HOTLOOP_CUDA_INCLUDE}/../../cublas/include)
endif()
foreach(header cublasLt.h cudnn.h)
  unset(folder)
  find_path(folder ${header} HINTS ${includes} NO_CACHE)
  if(NOT folder)
    message(WARNING "${header} was not found, so `tune` will have no candidates from that library. "
                    "Give pip HOTLOOP_CUDA_LIBRARIES=1, or make CUDA_WHEELS=1.")
  endif()
endforeach()
target_include_directories(hotloop SYSTEM PRIVATE ${includes})
set(HOTLOOP_CUDA_INCLUDES ${includes} PARENT_SCOPE)
