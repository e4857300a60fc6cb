# pi_extending: a policy, a predictor, a weight format and a GPU operation, all from outside the headers.
if(TARGET pi::cuda)
  add_library(pi_extending STATIC EXCLUDE_FROM_ALL kernels.cu)
  set_target_properties(pi_extending PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY None)  # pi::cuda brings it
  target_include_directories(pi_extending PUBLIC ..)
  target_link_libraries(pi_extending PUBLIC pi::cuda)
else()
  add_library(pi_extending INTERFACE)
  target_include_directories(pi_extending INTERFACE ..)
  target_link_libraries(pi_extending INTERFACE pi::pi)
endif()
