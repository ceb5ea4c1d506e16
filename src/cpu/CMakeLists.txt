file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(hotloop PRIVATE ${sources})
target_include_directories(hotloop PRIVATE ${DNNL_INCLUDE})
target_link_libraries(hotloop PRIVATE ${DNNL_LIBRARY} ${OpenMP_CXX_LIBRARIES})

function(add_options options)
  set_property(SOURCE ${ARGN} TARGET_DIRECTORY hotloop APPEND PROPERTY COMPILE_OPTIONS ${options})
  set_property(SOURCE ${ARGN} TARGET_DIRECTORY hotloop PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endfunction()

add_options("${OpenMP_CXX_FLAGS}" threads.cpp)
add_options(-fopenmp-simd ../runtime/check.cpp)
# The files that hold hot loops, the evaluator's among them. None of these options changes a result.
set(unrolled direct_conv.cpp double_products.cpp quantized_loops.cpp row_product.cpp
             vector_loops.cpp)
set(hot ${unrolled} ../ir/suppress.cpp)
if(NOT HOTLOOP_SANITIZE)
  list(APPEND hot ../ir/array_loops.cpp ../ir/evaluate_index.cpp ../ir/evaluate_products.cpp
       ../ir/scalar_loops.cpp ../ir/scalar_op.cpp tile_run.cpp)
endif()
add_options("-O2;-ftree-vectorize;-fopenmp-simd;-fno-math-errno;-fno-trapping-math" ${hot})
add_options("-O3;-funroll-loops;-ffp-contract=fast" ${unrolled})
