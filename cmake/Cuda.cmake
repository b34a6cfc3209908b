# The build needs CUDA's headers and NVRTC, but no nvcc. They come from a toolkit, or else from NVIDIA's wheels in the
# build's Python environment.
find_package(Python QUIET COMPONENTS Interpreter)
set(python_paths "")
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(';'.join(filter(None, sys.path)), end='')"
                  OUTPUT_VARIABLE python_paths)
endif()

set(toolkits $ENV{CUDA_HOME} $ENV{CUDA_PATH} $ENV{CONDA_PREFIX} /usr/local/cuda)
list(TRANSFORM python_paths APPEND /nvidia/cu* OUTPUT_VARIABLE wheel_patterns)
file(GLOB wheels ${wheel_patterns})
if(SKBUILD)
  # pip brings pinned wheels, and the machine's toolkit may be too old.
  set(cuda_roots ${CUDAToolkit_ROOT} ${wheels} ${toolkits})
else()
  set(cuda_roots ${CUDAToolkit_ROOT} ${toolkits} ${wheels})
endif()

set(cuda_platform targets/${CMAKE_SYSTEM_PROCESSOR}-linux)
string(CONCAT cuda_remedy "Set CUDA_HOME to a CUDA 12 or 13 toolkit, or run: pip install nvidia-cuda-runtime "
                          "nvidia-cuda-nvrtc nvidia-cuda-crt nvidia-cuda-cccl nvidia-cublas")

# Not cached, because pip deletes its isolated build environment while the build folder may stay.
add_library(warpfit_cuda_headers INTERFACE IMPORTED)
foreach(header cuda.h nvrtc.h cublasLt.h crt/host_defines.h)
  unset(header_folder)
  find_path(header_folder ${header} HINTS ${cuda_roots} PATH_SUFFIXES include ${cuda_platform}/include NO_CACHE)
  if(NOT header_folder)
    message(FATAL_ERROR "${header} was not found. ${cuda_remedy}")
  endif()
  if(header STREQUAL cuda.h)
    file(STRINGS ${header_folder}/cuda.h has_libraries REGEX cuLibraryLoadData LIMIT_COUNT 1)
    if(NOT has_libraries)
      message(FATAL_ERROR "${header_folder}/cuda.h is older than CUDA 12. ${cuda_remedy}")
    endif()
  endif()
  target_include_directories(warpfit_cuda_headers INTERFACE ${header_folder})
  if(EXISTS ${header_folder}/cccl)
    target_include_directories(warpfit_cuda_headers INTERFACE ${header_folder}/cccl)
  endif()
endforeach()

find_library(WARPFIT_BUILD_NVRTC NAMES libnvrtc.so.13 libnvrtc.so.12 NAMES_PER_DIR HINTS ${cuda_roots}
             PATH_SUFFIXES lib64 lib ${cuda_platform}/lib NO_CACHE)
if(NOT WARPFIT_BUILD_NVRTC)
  message(FATAL_ERROR "NVRTC was not found. ${cuda_remedy}")
endif()
message(STATUS "Built-in kernels are compiled by ${WARPFIT_BUILD_NVRTC}")
