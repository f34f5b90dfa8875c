# Compiler settings and the layout of the build tree, which mirrors an installed tree.
include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(UROCE_WERROR)
  add_compile_options(-Werror)
endif()
if(UROCE_SANITIZE)
  add_compile_options(-fsanitize=${UROCE_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${UROCE_SANITIZE})
  add_compile_definitions(UROCE_SANITIZED)
endif()
if(UROCE_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

# Compiles a target as one unit, so that its fast paths are inlined across its files.
function(uroce_build_as_one target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # A wide load of words that were just stored apart waits for every store before them, and those
  # include stores to lines that another core holds.
  target_compile_options(${target} PRIVATE -fno-tree-slp-vectorize)
endfunction()

# Puts a target among the files that only uroce itself loads or runs.
function(uroce_private target)
  set(directory ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/uroce)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${directory}
                                             RUNTIME_OUTPUT_DIRECTORY ${directory})
  install(TARGETS ${target} DESTINATION ${CMAKE_INSTALL_LIBDIR}/uroce)
endfunction()
