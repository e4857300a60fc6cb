cmake_minimum_required(VERSION 3.25)
project(pi VERSION 0.1.0 DESCRIPTION "Large language models on one consumer GPU" LANGUAGES CXX)

option(PI_BUILD_PROGRAMS "Build pi-chat and the other programs" ${PROJECT_IS_TOP_LEVEL})
option(PI_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
set(PI_CUDA AUTO CACHE STRING "Build pi::cuda: ON, OFF, or AUTO for wherever there is a toolkit")

include(cmake/Library.cmake)
include(cmake/Cuda.cmake)

if(PI_BUILD_PROGRAMS OR PI_BUILD_TESTS)
  include(cmake/OwnCode.cmake)
  add_subdirectory(examples)
endif()
if(PI_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
