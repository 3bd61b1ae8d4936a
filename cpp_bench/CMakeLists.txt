cmake_minimum_required(VERSION 3.18)
project(cpp_bench CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(ONNXRUNTIME_ROOT "${CMAKE_CURRENT_SOURCE_DIR}/build/onnxruntime"
    CACHE PATH "A folder with ONNX Runtime's include and lib: an official release, or what .ci/cpp-deps makes")
find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h HINTS "${ONNXRUNTIME_ROOT}/include"
          PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_library(ONNXRUNTIME_LIBRARY onnxruntime HINTS "${ONNXRUNTIME_ROOT}/lib" REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
find_package(Threads REQUIRED)

add_executable(cpp_bench main.cpp bundle.cpp captioner.cpp decode.cpp resize.cpp)
target_compile_features(cpp_bench PRIVATE cxx_std_17)
# A fused multiply-add would round the resampling weights differently from OpenCV.
target_compile_options(cpp_bench PRIVATE -Wall -Wextra -ffp-contract=off)
target_include_directories(cpp_bench SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE}")
target_link_libraries(cpp_bench PRIVATE "${ONNXRUNTIME_LIBRARY}" "${EXIF_LIBRARY}" JPEG::JPEG PNG::PNG ZLIB::ZLIB
                      nlohmann_json::nlohmann_json Threads::Threads)
