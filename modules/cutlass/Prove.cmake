# Writes the header that embeds CUBIN, but only if the image does its work. For a target that it does not know, CUTLASS
# compiles without complaint, to a kernel that prints and traps.
cmake_minimum_required(VERSION 3.25)
file(REMOVE ${HEADER})
set(faults "")

foreach(instruction IN LISTS INSTRUCTIONS)
  file(STRINGS ${PTX} found REGEX "^[^/]*${instruction}" LIMIT_COUNT 1)
  if(NOT found)
    string(APPEND faults "\n  its PTX lacks ${instruction}")
  endif()
endforeach()

string(REGEX MATCH "sm_[0-9]+" gpu ${TARGET})
execute_process(COMMAND ${WARPFIT} inspect ${CUBIN} --gpu ${gpu} --driver ${CUDA} --json OUTPUT_VARIABLE answer
                ERROR_VARIABLE complaint)
string(JSON verdict ERROR_VARIABLE unreadable GET "${answer}" verdicts 0 verdict)
if(unreadable)
  string(APPEND faults "\n  `${WARPFIT} inspect` gave no verdict: ${answer}${complaint}")
elseif(NOT verdict STREQUAL runs)
  string(JSON reason GET "${answer}" verdicts 0 reason)
  string(APPEND faults "\n  `warpfit inspect` says ${verdict}: ${reason}")
endif()

if(faults)
  message(FATAL_ERROR "${NAME} is refused:${faults}\nBuild for a target that this CUTLASS knows, such as its family's.")
endif()

file(STRINGS ${PTX} argument REGEX "\\.param .* warpfit_cutlass_gemm_param_0\\[" LIMIT_COUNT 1)
string(REGEX REPLACE ".*\\[([0-9]+)\\].*" "\\1" params_bytes "${argument}")
file(SIZE ${CUBIN} cubin_bytes)
file(SHA256 ${CUBIN} DIGEST)
configure_file(${CMAKE_CURRENT_LIST_DIR}/image.hpp.in ${HEADER} @ONLY)
