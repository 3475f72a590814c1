cmake_minimum_required(VERSION 3.24)
project(fusedet_plugins LANGUAGES CXX)

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(FATAL_ERROR "No CUDA compiler was found. Install the CUDA toolkit and put nvcc on PATH.")
endif()
set(chosen_architectures "${CMAKE_CUDA_ARCHITECTURES}$ENV{CUDAARCHS}")
enable_language(CUDA)
if(NOT chosen_architectures)
  # Turing, Ampere and Ada, Hopper; Blackwell needs CUDA 12.8. The last also gets PTX, for later GPUs.
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    set(architectures 75-real 80-real 86-real 90-real 100-real 120)
  else()
    set(architectures 75-real 80-real 86-real 90)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "GPU architectures" FORCE)
endif()

# Hopper's wgmma needs the target 90a, whose PTX no other GPU can use.
list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^90-real$" 90a-real)
list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^90$" "90a-real;90-virtual")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-deprecated-declarations>")

set(kernels_dir ${CMAKE_CURRENT_SOURCE_DIR}/../kernels)
add_library(fusedet_headers INTERFACE)
target_include_directories(fusedet_headers INTERFACE include ${kernels_dir})
target_include_directories(fusedet_headers SYSTEM INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

file(GLOB kernels CONFIGURE_DEPENDS ${kernels_dir}/*.cu)
list(FILTER kernels EXCLUDE REGEX "/(sigmoid_mul|reciprocal)\\.cu$")  # These are operators.
add_library(fusedet_kernels STATIC ${kernels})
target_link_libraries(fusedet_kernels PUBLIC fusedet_headers)

# The elementwise operators are declared beside their arithmetic.
file(GLOB operators CONFIGURE_DEPENDS operators/*.cpp)
add_library(fusedet_operators OBJECT ${operators} ${kernels_dir}/sigmoid_mul.cu ${kernels_dir}/reciprocal.cu
                                     adapters/direct.cpp adapters/probe.cu adapters/timing.cpp)
target_link_libraries(fusedet_operators PUBLIC fusedet_kernels)

# Only headers are needed: the library calls TensorRT through the interfaces that it is handed.
function(fusedet_add_plugin_library name tensorrt_include)
  add_library(${name} SHARED ${fusedet_plugins_SOURCE_DIR}/adapters/tensorrt.cpp ${ARGN})
  target_include_directories(${name} SYSTEM PRIVATE ${tensorrt_include})
  target_link_libraries(${name} PRIVATE fusedet_kernels)
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
endfunction()

if(PROJECT_IS_TOP_LEVEL)
  find_path(TensorRT_INCLUDE_DIR NvInferRuntime.h HINTS ${TensorRT_ROOT} ENV TensorRT_ROOT PATH_SUFFIXES include)
  if(NOT TensorRT_INCLUDE_DIR)
    message(FATAL_ERROR "TensorRT's C++ headers were not found. Set TensorRT_ROOT to the folder that "
                        "holds include/NvInferRuntime.h, from NVIDIA's tar, deb or container.")
  endif()
  fusedet_add_plugin_library(fusedet_plugins ${TensorRT_INCLUDE_DIR} $<TARGET_OBJECTS:fusedet_operators>)
  install(TARGETS fusedet_plugins LIBRARY DESTINATION lib)
endif()
