cmake_minimum_required(VERSION 3.20)
project(warpfit_example LANGUAGES CXX)

find_package(warpfit 0.1 REQUIRED)

add_executable(linear_example linear.cpp)
target_link_libraries(linear_example PRIVATE warpfit::warpfit)
