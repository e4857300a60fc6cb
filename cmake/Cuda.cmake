# pi::cuda, the compiled GPU kernels. Whatever links it needs only a C++ compiler, and still starts with no driver.
if(NOT PI_CUDA)
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER)
  find_program(nvcc NAMES $ENV{CUDACXX} nvcc PATHS /usr/local/cuda/bin NO_CACHE)  # so a new toolkit is noticed
  if(NOT nvcc AND PI_CUDA STREQUAL "AUTO")
    message(STATUS "No CUDA toolkit: building for the CPU only")
    return()
  elseif(NOT nvcc)
    message(FATAL_ERROR "PI_CUDA is ${PI_CUDA}, but nvcc is neither on PATH nor in /usr/local/cuda/bin")
  endif()
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE about)
  if(PI_CUDA STREQUAL "AUTO" AND about MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 LESS 12)
    message(WARNING "${nvcc} is from CUDA ${CMAKE_MATCH_1}, and 12 or later is needed: building for the CPU only")
    return()
  endif()
  set(CMAKE_CUDA_COMPILER ${nvcc} CACHE FILEPATH "The CUDA compiler" FORCE)
endif()

# By default: code for this machine's cards, and PTX that the driver can compile for any other from Turing on.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE cards ERROR_QUIET)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" cards "${cards}")
  string(REPLACE "." "" cards "${cards}")
  set(architectures 75-virtual)
  foreach(card IN LISTS cards)
    if(card GREATER_EQUAL 75 AND known MATCHES "sm_${card}\n")
      list(APPEND architectures ${card}-real)
    endif()
  endforeach()
  list(REMOVE_DUPLICATES architectures)
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "The GPUs to build for")
endif()

enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)

file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/pi/cuda/kernels/*.cu)
add_library(pi_cuda STATIC ${kernels})
add_library(pi::cuda ALIAS pi_cuda)
set_target_properties(pi_cuda PROPERTIES CUDA_STANDARD 17 CUDA_STANDARD_REQUIRED ON POSITION_INDEPENDENT_CODE ON
                                         CUDA_RUNTIME_LIBRARY None EXPORT_NAME cuda)
if(NOT PROJECT_IS_TOP_LEVEL AND NOT PI_INSTALL)
  set_target_properties(pi_cuda PROPERTIES EXCLUDE_FROM_ALL ON)  # it takes minutes, so only for a parent that links it
endif()
target_include_directories(pi_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(pi_cuda PRIVATE -Xcompiler=-Wall,-Wextra,-Wno-unknown-pragmas
                                       $<$<BOOL:${PI_WERROR}>:--Werror=all-warnings -Xcompiler=-Werror>)
target_compile_definitions(pi_cuda INTERFACE PI_WITH_CUDA)
target_link_libraries(pi_cuda PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS} INTERFACE pi::pi)
