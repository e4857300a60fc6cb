# pi::pi, the headers and what they need. It exports no -m flags: kernels are chosen at run time.
find_package(Eigen3 REQUIRED NO_MODULE)
find_path(PI_XSIMD_INCLUDE_DIR xsimd/xsimd.hpp REQUIRED)  # Debian's CMake package links a library that does not exist
find_package(nlohmann_json REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(PI_TEXT REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8 libutf8proc)

add_library(pi INTERFACE)
add_library(pi::pi ALIAS pi)
target_compile_features(pi INTERFACE cxx_std_20)
target_include_directories(pi INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(pi SYSTEM INTERFACE ${PI_XSIMD_INCLUDE_DIR})
target_link_libraries(pi INTERFACE Eigen3::Eigen nlohmann_json::nlohmann_json fmt::fmt Threads::Threads PkgConfig::PI_TEXT)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
