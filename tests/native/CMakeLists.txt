# The programs and libraries that the Python tests drive; tests/native/builds.py builds them.
cmake_minimum_required(VERSION 3.24)
project(fusedet_native_tests LANGUAGES CXX CUDA)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(root ${CMAKE_CURRENT_SOURCE_DIR}/../..)
add_subdirectory(${root}/plugins plugins)

add_library(operator_harness SHARED operator_harness.cpp)
target_link_libraries(operator_harness PRIVATE fusedet_operators)

# TENSORRT_HEADERS lists MAJOR=INCLUDE_FOLDER pairs.
foreach(pair ${TENSORRT_HEADERS})
  string(REGEX MATCH "^([0-9]+)=(.*)" _ ${pair})
  set(major ${CMAKE_MATCH_1})
  set(headers ${CMAKE_MATCH_2})
  fusedet_add_plugin_library(plugins_${major} ${headers})
  # The wrong kernel comes first, so the linker never takes the right one from the archive.
  fusedet_add_plugin_library(mutant_${major} ${headers} wrong_sigmoid_mul.cu)
  if(major GREATER_EQUAL 10)
    add_executable(v3_enqueue_${major} v3_enqueue.cu)
    target_include_directories(v3_enqueue_${major} SYSTEM PRIVATE ${headers})
    target_link_libraries(v3_enqueue_${major} PRIVATE plugins_${major})
    set_target_properties(v3_enqueue_${major} PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
  endif()
endforeach()
