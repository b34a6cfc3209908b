# The cutlass family's kernels: a project of its own, because each takes up to a minute. See docs/blackwell.md.
cmake_minimum_required(VERSION 3.25)
project(warpfit_cutlass LANGUAGES CXX)

set(WARPFIT_TARGETS sm_100f sm_110f sm_120f CACHE STRING "What to compile for; sm_90a checks the adapter on Hopper")
set(WARPFIT_FORMATS fp8 mxfp8 nvfp4 CACHE STRING "The formats to compile, where a target has them")
set(WARPFIT_OUTPUTS fp32 bf16 CACHE STRING "fp32 serves every call; bf16 spares plain ones a pass")

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
find_package(CUDAToolkit 12.9 REQUIRED)
find_program(WARPFIT_COMMAND warpfit HINTS ${root}/build/bin REQUIRED DOC "It inspects each image")
find_path(WARPFIT_CUTLASS_INCLUDE cutlass/gemm/collective/sm120_mma_array_tma_blockwise_scaling.hpp
          HINTS ${root}/.tools/cutlass/cutlass_library/source/include $ENV{CONDA_PREFIX}/include REQUIRED
          DOC "CUTLASS 4.2 or later")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_library(host_options INTERFACE)
target_include_directories(host_options INTERFACE ${root} ${root}/src)
find_path(cccl cuda/std/utility HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl REQUIRED)
target_include_directories(host_options SYSTEM INTERFACE ${WARPFIT_CUTLASS_INCLUDE} ${CUDAToolkit_INCLUDE_DIRS} ${cccl})
target_compile_definitions(host_options INTERFACE NDEBUG CUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL)
target_compile_options(host_options INTERFACE -O1 -ffunction-sections -fconstexpr-ops-limit=1000000000 -fpermissive)

add_library(warpfit-cutlass MODULE registry.cpp)
target_link_libraries(warpfit-cutlass PRIVATE host_options CUDA::cudart_static)
target_link_options(warpfit-cutlass PRIVATE -s LINKER:--gc-sections,--no-undefined
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/exports.map)
install(TARGETS warpfit-cutlass DESTINATION lib)

# What a target's kernels are made with, and the instructions that prove it, as regular expressions.
function(describe target format)
  if(target MATCHES "^sm_90")
    set(design wgmma)
    set(fp8 "wgmma.mma_async.*e4m3")
  elseif(target MATCHES "^sm_1[01][0-9]")
    set(design tcgen05)
    set(fp8 "tcgen05.mma.*kind::f8f6f4")
    set(mxfp8 "tcgen05.mma.*kind::mxf8f6f4.block_scale")
    set(nvfp4 "tcgen05.mma.*kind::mxf4nvf4.block_scale")
  elseif(target MATCHES "^sm_12[0-9]")
    set(design scaled_mma)
    set(fp8 "mma.sync.*kind::f8f6f4")
    set(mxfp8 "mma.sync.*kind::mxf8f6f4.block_scale")
    set(nvfp4 "mma.sync.*kind::mxf4nvf4.block_scale")
  else()
    message(FATAL_ERROR "WARPFIT_TARGETS names ${target}; expected one such as sm_100f, sm_110f, sm_120f or sm_90a")
  endif()
  set(design ${design} PARENT_SCOPE)
  set(product "${${format}}" PARENT_SCOPE)
endfunction()

function(add_gemm target format out)
  describe(${target} ${format})
  if(NOT product)
    return()
  endif()
  set(name ${target}_${format}_${out})
  set(stem ${PROJECT_BINARY_DIR}/${name}/gemm)
  set(header ${PROJECT_BINARY_DIR}/${name}/image.hpp)
  set(choices -DWARPFIT_DESIGN=${design} -DWARPFIT_FORMAT=${format} -DWARPFIT_OUT=${out})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${name})
  add_custom_command(
    OUTPUT ${stem}.ptx ${stem}.cubin
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ptx -arch=${target} -std=c++20 --expt-relaxed-constexpr -DNDEBUG ${choices}
            -I${root} -I${root}/src -isystem ${WARPFIT_CUTLASS_INCLUDE} -MD -MF ${stem}.d -o ${stem}.ptx
            ${PROJECT_SOURCE_DIR}/device.cu
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -cubin -arch=${target} -o ${stem}.cubin ${stem}.ptx
    DEPFILE ${stem}.d
    COMMENT "Compiling ${name}"
    VERBATIM)
  add_custom_command(
    OUTPUT ${header}
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} -DTARGET=${target} -DPTX=${stem}.ptx -DCUBIN=${stem}.cubin -DHEADER=${header}
            "-DINSTRUCTIONS=${product};cp.async.bulk.tensor;tensormap.replace;griddepcontrol.wait"
            -DWARPFIT=${WARPFIT_COMMAND} -DCUDA=${CUDAToolkit_VERSION_MAJOR}.${CUDAToolkit_VERSION_MINOR}
            -P ${PROJECT_SOURCE_DIR}/Prove.cmake
    DEPENDS ${stem}.ptx ${stem}.cubin Prove.cmake image.hpp.in
    COMMENT "Proving ${name}"
    VERBATIM)
  add_library(${name} OBJECT host.cpp ${header})
  target_compile_options(${name} PRIVATE ${choices} -include ${PROJECT_SOURCE_DIR}/host_prelude.hpp)
  target_include_directories(${name} PRIVATE ${PROJECT_BINARY_DIR}/${name})
  target_link_libraries(${name} PRIVATE host_options)
  target_link_libraries(warpfit-cutlass PRIVATE ${name})
endfunction()

foreach(format IN LISTS WARPFIT_FORMATS)
  foreach(out IN LISTS WARPFIT_OUTPUTS)
    if(NOT "${format} ${out}" MATCHES "^(fp8|mxfp8|nvfp4) (fp32|bf16)$")
      message(FATAL_ERROR "There is no kernel from ${format} to ${out}; expected fp8, mxfp8 or nvfp4, to fp32 or bf16")
    endif()
    foreach(target IN LISTS WARPFIT_TARGETS)
      add_gemm(${target} ${format} ${out})
    endforeach()
  endforeach()
endforeach()
