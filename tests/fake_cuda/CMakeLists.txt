# One library that answers to the names of the driver, NVRTC, cuBLASLt and cuDNN. Any process with
# this build folder on its LD_LIBRARY_PATH runs on the simulated GPU.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(fake_cuda SHARED ${sources} ${PROJECT_SOURCE_DIR}/src/base/hash.cpp)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(fake_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(fake_cuda SYSTEM PRIVATE ${HOTLOOP_CUDA_INCLUDES})
target_link_libraries(fake_cuda PRIVATE fmt::fmt Threads::Threads ${XXHASH_LIBRARY} ${CMAKE_DL_LIBS})

# Kernels find the mathematical functions through this library.
target_link_options(fake_cuda PRIVATE LINKER:--no-as-needed LINKER:-Bsymbolic)

# The simulator's inner loops decide how long the tests take; the rest is built for a short build.
target_compile_options(fake_cuda PRIVATE -O0)
set_source_files_properties(allocations.cpp async_copies.cpp machine.cpp sanitizer.cpp
                            tensor_cores.cpp PROPERTIES COMPILE_OPTIONS -O2)

find_file(HOTLOOP_REAL_NVRTC libnvrtc.so.13 HINTS ${HOTLOOP_CUDA_INCLUDE}/..
          PATH_SUFFIXES lib64 lib lib/${CMAKE_LIBRARY_ARCHITECTURE})
set(paths FAKE_CUDA_SOURCE="${CMAKE_CURRENT_SOURCE_DIR}" FAKE_CUDA_BUILD="${CMAKE_CURRENT_BINARY_DIR}"
          FAKE_CUDA_COMPILER="${CMAKE_CXX_COMPILER}" FAKE_CUDA_REAL_NVRTC="${HOTLOOP_REAL_NVRTC}")
set_source_files_properties(compiler.cpp settings.cpp PROPERTIES COMPILE_DEFINITIONS "${paths}")

foreach(name libnvrtc.so.12 libnvrtc.so.13 libcublasLt.so.12 libcublasLt.so.13 libcudnn.so.9)
  file(CREATE_LINK libcuda.so.1 ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()

# Runs the tests of `program` that match `filter` on a fake card.
function(add_fake_card_test name card program filter)
  add_test(NAME ${name} COMMAND ${program} --gtest_filter=${filter})
  set(environment FAKE_CUDA_CARDS=${card} HOTLOOP_REQUIRE_GPU=1 HOTLOOP_VERIFY=1
      HOTLOOP_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/hotloop_cache ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" ENVIRONMENT_MODIFICATION
                       LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# Each card takes what is particular to it. A card with few multiprocessors gives small problems
# the large tiles and the long loops of large ones.
set(nvrtc FAKE_CUDA_NVRTC=1)
add_fake_card_test(cuda_on_sm90 90 cuda_test * ${nvrtc})
add_fake_card_test(tuning_on_cuda_12 80:4 cuda_test Libraries.*:Tuning.Equal* FAKE_CUDA_VERSION=12040)
add_fake_card_test(variants_on_small_sm90 90:2 cuda_test Variants.* ${nvrtc})
add_fake_card_test(graphs_on_small_sm80 80:4 cuda_test Graphs.*)
add_fake_card_test(variants_on_small_sm86 86:4 cuda_test Variants.*)
add_fake_card_test(variants_on_small_sm120 120:2 cuda_test Variants.* ${nvrtc})
add_fake_card_test(tf32_on_sm90 90 program_test */cuda_tf32 ${nvrtc})
add_fake_card_test(fp16_on_sm90 90 program_test Products.*/cuda_fp16:Loops.*/cuda_fp16)
add_fake_card_test(products_on_sm80 80 program_test Products.*/cuda_tf32:Loops.*/cuda_tf32
                   HOTLOOP_CUDA=guard)
add_fake_card_test(products_on_sm120 120:40 program_test Products.*/cuda_tf32:Quantized.*/cuda_tf32)
add_fake_card_test(fp16_on_sm75 75:40 program_test Products.*/cuda_fp16)
add_fake_card_test(fp32_on_sm75 75 program_test */cuda_fp32 HOTLOOP_CUDA=guard)

# Compiling for four architectures is slow, so a sample of each kind of kernel does it.
set(sample *.Epilogues/* *.OtherTypes/* *.AResidualNetwork/* *.AttentionOverTokens/* *.AnLstm*
           *.SpecialFloats/* *.Transposes/* *.Softmax/* *.Prefixes/* *.SortsPutNanLast/* *.Scatters*
           *.Suppression/*
           *.APaddedWindow* *.FewRowsWithANorm* *.FewQueries*)
list(JOIN sample : sample)
add_fake_card_test(nvrtc_from_sm75 75 program_test ${sample}-*/cpu*:*_fp16:*_tf32 ${nvrtc})
add_fake_card_test(nvrtc_from_sm80 80 program_test
                   *.OtherTypes/cuda_tf32:*.AResidualNetwork/cuda_tf32:*.AttentionOverTokens/cuda_fp16
                   ${nvrtc})
