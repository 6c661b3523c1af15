# SPDX-License-Identifier: GPL-2.0
cmake_minimum_required(VERSION 3.18)
project(kvmpt CXX C)

option(KVMPT_DEVELOP "Build the tests and the emulated host too, with warnings as errors" OFF)
option(KVMPT_SANITIZE "Build with ASan, UBSan and libFuzzer's coverage; needs clang" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2)
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(KVMPT_DEVELOP)
  add_compile_options(-Werror)
  # Clang objects to the inside of Debian 12's std::stable_sort. GCC still checks our own code.
  add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
endif()
if(KVMPT_SANITIZE)
  add_compile_options(-O1 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link
                      -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(libraries REQUIRED IMPORTED_TARGET
                  libnl-genl-3.0 libelf libdw libtraceevent libzstd libbpf ncursesw)
find_library(ipt ipt REQUIRED)
find_library(zydis Zydis REQUIRED)
# It is loaded only when it is used.
find_path(debuginfod elfutils/debuginfod.h REQUIRED)

# Shortens the build for developers. The other builds go without, and so find a missing include.
function(precompile target)
  if(KVMPT_DEVELOP AND NOT KVMPT_SANITIZE)
    target_precompile_headers(${target} PRIVATE <algorithm> <deque> <filesystem> <functional> <map>
                              <set> <unordered_map> <fmt/format.h> ${ARGN})
  endif()
endfunction()

# With CMAKE_UNITY_BUILD, each folder is compiled as one, so its files' private names must differ.
function(unite_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    get_filename_component(folder ${source} DIRECTORY)
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS userspace/*.cpp)
file(GLOB cli_sources CONFIGURE_DEPENDS userspace/cli/*.cpp)
list(REMOVE_ITEM core_sources ${cli_sources})

# The BPF programs become headers in the program.
find_program(clang NAMES clang-19 clang REQUIRED)
find_program(bpftool bpftool PATHS /usr/sbin REQUIRED)
file(GLOB bpf_sources CONFIGURE_DEPENDS userspace/base/bpf/* userspace/sources/*/bpf/* include/*)
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/generated)
set(bpf_options -target bpf -mcpu=v3 -O2 -g -Wall $<$<BOOL:${KVMPT_DEVELOP}>:-Werror>
                -D__TARGET_ARCH_x86 -I/usr/include/${CMAKE_LIBRARY_ARCHITECTURE}
                -I${CMAKE_SOURCE_DIR}/include -I${CMAKE_SOURCE_DIR}/userspace
                -fdebug-prefix-map=${CMAKE_SOURCE_DIR}=. -fdebug-compilation-dir=.)
foreach(source sources/kernel/bpf/probes sources/exits/bpf/exits sources/exits/bpf/vcpus
               sources/io/bpf/io sources/io/bpf/vhost sources/kernel/bpf/mapper)
  get_filename_component(name ${source} NAME)
  add_custom_command(
    OUTPUT generated/${name}.skel.h
    COMMAND ${clang} ${bpf_options} -c ${CMAKE_SOURCE_DIR}/userspace/${source}.bpf.c -o ${name}.o
    COMMAND ${bpftool} gen object ${name}.bpf.o ${name}.o
    COMMAND ${bpftool} gen skeleton ${name}.bpf.o name ${name}_bpf >generated/${name}.skel.h
    DEPENDS ${bpf_sources}
    COMMAND_EXPAND_LISTS)
endforeach()
add_custom_target(skeleton DEPENDS generated/probes.skel.h generated/exits.skel.h
                                   generated/vcpus.skel.h generated/io.skel.h generated/vhost.skel.h
                                   generated/mapper.skel.h)

add_library(kvmpt_core STATIC ${core_sources})
add_dependencies(kvmpt_core skeleton)
target_include_directories(kvmpt_core PUBLIC include userspace)
target_link_libraries(kvmpt_core PUBLIC PkgConfig::libraries ${ipt} ${zydis} fmt::fmt
                                        nlohmann_json::nlohmann_json Threads::Threads)
precompile(kvmpt_core)
unite_by_folder(kvmpt_core)
target_compile_options(kvmpt_core PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wcomma>)

add_executable(kvmpt ${cli_sources})
target_link_libraries(kvmpt PRIVATE kvmpt_core CLI11::CLI11)
target_link_options(kvmpt PRIVATE LINKER:--export-dynamic-symbol=kvmpt_planted_*)
precompile(kvmpt)
unite_by_folder(kvmpt)

# The parts of the web pages become strings in the program.
file(GLOB page_parts CONFIGURE_DEPENDS userspace/report/pages/*)
foreach(part ${page_parts})
  get_filename_component(name ${part} NAME)
  string(MAKE_C_IDENTIFIER ${name} name)
  file(READ ${part} text)
  string(APPEND pages "constexpr const char* ${name} = R\"page(${text})page\";\n")
endforeach()
file(CONFIGURE OUTPUT generated/pages.h CONTENT "namespace kvmpt::pages {\n@pages@}\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_parts})
target_include_directories(kvmpt_core SYSTEM PRIVATE ${CMAKE_BINARY_DIR}/generated)

include(GNUInstallDirs)
configure_file(packaging/kvmpt.service.in kvmpt.service @ONLY)
install(TARGETS kvmpt)
install(FILES packaging/kvmpt.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES packaging/completion.bash RENAME kvmpt
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${CMAKE_BINARY_DIR}/kvmpt.service DESTINATION lib/systemd/system)
install(FILES packaging/kvmpt.default packaging/kvmpt.rules.yml DESTINATION ${CMAKE_INSTALL_DATADIR}/kvmpt)

if(KVMPT_DEVELOP)
  add_subdirectory(selftests)
endif()
