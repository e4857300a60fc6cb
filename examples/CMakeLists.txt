# The programs, and the code that they share.
add_subdirectory(hub)
find_package(CLI11 REQUIRED)
pkg_check_modules(PI_EDIT REQUIRED IMPORTED_TARGET libedit)
pkg_check_modules(PI_SENTENCEPIECE REQUIRED IMPORTED_TARGET sentencepiece)

add_library(pi_common STATIC common/command_line.cpp common/console.cpp common/model_flags.cpp)
target_compile_definitions(pi_common PRIVATE PI_VERSION="${PROJECT_VERSION}")
target_link_libraries(pi_common PUBLIC pi::pi pi_hub CLI11::CLI11 PRIVATE $<TARGET_NAME_IF_EXISTS:pi::cuda>)

add_library(pi_fitting STATIC fitting/fitting.cpp)
target_include_directories(pi_fitting PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(pi_fitting PUBLIC pi::pi)

add_library(pi_report STATIC prepare/report.cpp)
target_include_directories(pi_report PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(pi_report PUBLIC pi::pi)

add_custom_target(pi_programs)
function(pi_add_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE pi_common)
  add_dependencies(pi_programs ${name})
endfunction()

pi_add_program(pi-chat chat/main.cpp chat/powerinfer_flags.cpp chat/responder.cpp chat/terminal.cpp)
target_link_libraries(pi-chat PRIVATE PkgConfig::PI_EDIT)
pi_add_program(pi-eval eval/main.cpp)
pi_add_program(pi-prepare prepare/main.cpp)
target_link_libraries(pi-prepare PRIVATE pi_fitting pi_report)
pi_add_program(pi-translate custom_stack/main.cpp)
target_link_libraries(pi-translate PRIVATE pi_fitting pi_report PkgConfig::PI_SENTENCEPIECE $<TARGET_NAME_IF_EXISTS:pi::cuda>)
pi_add_program(pi-bench ${PROJECT_SOURCE_DIR}/bench/main.cpp)
