# pi::pi, the headers and what they need. It exports no -m flags: kernels are chosen at run time.
include(${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake)
if(pi_missing)
  message(FATAL_ERROR "${pi_missing}")
endif()

add_library(pi INTERFACE)
add_library(pi::pi ALIAS pi)
target_compile_features(pi INTERFACE cxx_std_20)
target_include_directories(pi INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(pi INTERFACE ${pi_dependencies})

if(NOT PROJECT_IS_TOP_LEVEL)
  set_target_properties(pi PROPERTIES SYSTEM ON)  # a parent's warnings are for its own code
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
